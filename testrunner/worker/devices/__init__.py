"""What a process asks of torch and its devices, or tells them."""
