"""Implements `watch`, which runs the affected tests after each save."""
