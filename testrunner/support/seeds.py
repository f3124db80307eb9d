"""A run's seed, which has two parts.

Its low 32 bits decide what is collected: they are the hash seed, and give imports their random
numbers. The whole seed gives tests and fixtures theirs. So shards can agree on the ids of their
tests, and still draw numbers that no earlier run has drawn.
"""

import os

from testrunner.support.quantities import parse_whole

_COLLECTION_SEEDS = 2**32  # PYTHONHASHSEED takes no more.
_SEEDS = 2**53  # Readers of JSON round larger numbers.


def parse_seed(text: str) -> int:
    return parse_whole(text, most=_SEEDS - 1)


def draw_seed() -> int:
    return int.from_bytes(os.urandom(4), "big")


def collection_seed(seed: int) -> int:
    return seed % _COLLECTION_SEEDS


def varied(seed: int, steps: int) -> int:
    """A seed that collects the same tests, and gives them other random numbers."""
    return (seed + steps * _COLLECTION_SEEDS) % _SEEDS
