"""Holds the work of each command other than an ordinary run."""
