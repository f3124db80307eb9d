"""Turns a recorded run into an HTML page or a Markdown summary."""
