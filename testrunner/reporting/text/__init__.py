"""Writes what a person reads in a terminal or in a log."""
