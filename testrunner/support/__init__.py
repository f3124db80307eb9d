"""Small helpers that know nothing of tests."""
