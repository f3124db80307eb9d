"""A project's CI: its jobs, and the files and variables of each CI system."""
