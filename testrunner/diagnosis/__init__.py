"""Verdicts on failures, and the search for their culprits."""
