"""Starts, watches and ends the real processes behind the pool."""
