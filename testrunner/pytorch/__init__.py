"""The parts of the PyTorch profile: what `run_test.py` selects, starts and leaves for CI."""
