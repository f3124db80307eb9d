"""Compares what all jobs ran at two commits."""
