"""How a worker runs its tests, and what it reports of them."""
