"""Resets global state and seeds the random generators, following pytest's scopes."""
