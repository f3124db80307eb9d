"""What runs in a process that has imported a PyTorch checkout's own scripts."""
