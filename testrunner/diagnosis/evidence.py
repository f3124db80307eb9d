"""Statistics that tell when trials have shown enough.

A hit is an effect that never comes by itself.
"""

from math import comb

# The accepted chance of being wrong. Five hits of five, against none of five, just reach it.
_RISK = 0.005
# The accepted chance of naming a test which is not needed.
RISK_OF_A_WRONG_NAME = 0.0001


def is_significant(hits: int, trials: int, others: int) -> bool:
    """Whether luck would seldom put all hits among these trials, and none among the `others`.

    This is Fisher's exact test. It is repeated after each trial, until one of the others hits.
    """
    return comb(trials, hits) / comb(trials + others, hits) <= _RISK


def misses_needed(hits: int, trials: int, risk: float = _RISK) -> int:
    """How many misses in a row show that an order lacks an effect which has hit so often.

    Any rate is taken to be as likely as any other, before those trials.
    """
    chance, misses = 1.0, 0
    while chance > risk:
        chance *= (trials - hits + 1 + misses) / (trials + 2 + misses)
        misses += 1
    return misses
