"""The registry of global state, and finding, judging and undoing changes to it."""
