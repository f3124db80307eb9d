"""YAML to validated, frozen settings."""
