"""What is particular to a PyTorch checkout."""
