"""Several workers at once, which plugins and conftests take for those of pytest-xdist."""
