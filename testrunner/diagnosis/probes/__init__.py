"""Runs the trials of a diagnosis as probes in the pool."""
