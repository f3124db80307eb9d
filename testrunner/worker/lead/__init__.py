"""The lead session: to plugins and conftests, what the controller of pytest-xdist is."""
