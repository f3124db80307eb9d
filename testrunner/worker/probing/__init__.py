"""What a worker does only for a diagnosis."""
