"""Turns a request into a plan and a run. The commands in `cli` are thin callers of this."""
