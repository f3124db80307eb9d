"""Many runners that take one build's work from a queue on a Valkey or Redis server."""
