"""Reads, writes and keeps files."""
