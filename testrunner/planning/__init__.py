"""Durations, packing and the plan."""
