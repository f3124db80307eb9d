"""The linter: finds changes to global state in source text, without running it."""
