"""Turns a command line into a request, calls the command, and returns its exit code."""
