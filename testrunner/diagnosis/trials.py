"""A trial runs one test after some others. A `Lab` makes trials, and a diagnosis needs no more.

The statistics here tell when trials have shown enough. A hit is an effect that never comes by
itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from math import comb
from typing import Protocol

from testrunner.model import Diagnosis, Outcome, StateChange, Verdict
from testrunner.protocol.to_worker import Proof
from testrunner.support.wording import counted

# What comes before the victim: ids of tests, of classes to set up, and of files to import.
Order = tuple[str, ...]

# The accepted chance of being wrong. Five hits of five, against none of five, just reach it.
_RISK = 0.005
# The accepted chance of naming a test which is not needed.
RISK_OF_A_WRONG_NAME = 0.0001


class Mode(Enum):
    """How much of the runner is at work in a trial. The value completes "after 41 tests ..."."""

    AS_RUN = ""
    NO_RESET = " without reset"
    UNWATCHED = " with no object watched"  # Reset is off too.
    REFERENCE = " as under pytest"  # Nothing is reset or watched, and the process is cold.


class Stopped(Exception):
    """The budget is spent, or the user has interrupted."""

    def diagnosis(self, evidence: str = "") -> Diagnosis:
        return Diagnosis(Verdict.INCONCLUSIVE, evidence, str(self), is_cut_short=True)


@dataclass(frozen=True)
class Trace:
    """State that a step left changed."""

    step: str
    state: str
    is_leak: bool  # If false, it is a clue.
    is_import: bool = False
    is_warning: bool = False


@dataclass(frozen=True)
class Trial:
    """How the victim ended. With neither a pass nor a failure, it was skipped or not reached."""

    passed: bool = False
    failure: str | None = None  # The failure's fingerprint.
    seconds: float = 0.0
    traces: tuple[Trace, ...] = ()
    message: str = ""
    outcome: Outcome = Outcome.NOT_RUN
    has_drawn: bool = False  # It drew random numbers, which an earlier test may seed under pytest.
    # Only a proof has these: what the culprits have changed, and which of that forks have shown
    # to matter. The latter is None if forks could not tell.
    changes: tuple[StateChange, ...] = ()
    proved: tuple[str, ...] | None = None

    @property
    def signature(self) -> str:
        return self.failure or self.outcome.value


class Lab(Protocol):
    """Runs the trials of one victim."""

    @property
    def width(self) -> int:
        """How many orders `run` can take at once without their disturbing each other."""

    def run(self, orders: Sequence[Order], mode: Mode) -> list[Trial]:
        """Try the victim after each order, each time in a fresh worker."""

    def sweep(
        self, head: Order, cuts: Sequence[int], tail: Order, mode: Mode
    ) -> list[Trial] | None:
        """Try `head[:cut] + tail` for each cut, running `head` once. None if a fork is unsafe."""

    def witness(self, culprits: Order, mode: Mode, proof: Proof) -> Trial:
        """Try the victim after the culprits, in a fresh worker that watches what they change."""


def is_import(step: str) -> bool:
    return "::" not in step


def spread(low: int, high: int, parts: int = 24) -> list[int]:
    """Evenly spaced points, both ends included, that cut the range into at most so many parts."""
    return sorted({low + (high - low) * part // parts for part in range(parts + 1)})


def described(order: Order, mode: Mode) -> str:
    imports = sum(map(is_import, order))
    counts = ((imports, "import"), (len(order) - imports, "test"))
    steps = " and ".join(counted(number, noun) for number, noun in counts if number)
    return (f"after {steps}" if order else "alone") + mode.value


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
