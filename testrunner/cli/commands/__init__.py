"""Each command has a module here, with a function `execute`."""
