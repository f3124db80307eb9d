"""From a request to a run. Commands are thin callers of this."""
