"""Reads YAML files into validated, frozen settings."""
