"""Looks at a project's source files and its repository, without running them."""
