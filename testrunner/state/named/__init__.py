"""The registry: global state that has a name, a reader and a restorer."""
