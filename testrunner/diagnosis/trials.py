"""A trial runs one test after some others. A `Lab` makes trials, and a diagnosis needs no more."""

from collections.abc import Sequence
from enum import Enum
from typing import Protocol

from testrunner.model.results import Outcome
from testrunner.model.verdicts import Diagnosis, StateChange, Verdict
from testrunner.protocol.to_worker import Proof
from testrunner.support.records import frozen
from testrunner.support.wording import counted

# What comes before the victim: ids of tests, of classes to set up, and of files to import.
Order = tuple[str, ...]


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


@frozen
class Trace:
    """State that a step left changed."""

    step: str
    state: str
    is_leak: bool  # If false, it is a clue.
    is_import: bool = False
    is_warning: bool = False


@frozen
class Trial:
    """How the victim ended. With neither a pass nor a failure, it was skipped or not reached."""

    passed: bool = False
    failure: str | None = None  # The failure's fingerprint.
    seconds: float = 0.0
    traces: tuple[Trace, ...] = ()
    message: str = ""
    outcome: Outcome = Outcome.NOT_RUN
    used_random_numbers: bool = False  # Under pytest, an earlier test may have seeded them.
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
