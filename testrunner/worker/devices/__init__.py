"""Queries torch and its devices, and adapts PyTorch's test generators to them."""
