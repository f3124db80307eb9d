"""Watching the modules, classes and containers that no registry lists."""
