"""Gives each test exactly one outcome, from what its workers report and how they end."""
