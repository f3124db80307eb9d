"""How long a worker may take over each phase of its life."""

from dataclasses import dataclass
from enum import Enum


class Phase(str, Enum):
    """The value completes "timed out ..." and "crashed ..."."""

    IMPORT = "while importing and collecting"
    TEST = "in a test"
    BETWEEN = "outside any test"
    EXIT = "at exit"


@dataclass(frozen=True)
class Limits:
    """The settings, in seconds. 0 turns a limit off."""

    test_timeout: float
    import_timeout: float | None
    grace: float

    def of(self, phase: Phase) -> float | None:
        test, seconds = self.test_timeout, self.import_timeout
        if phase is Phase.TEST:
            seconds = test
        elif phase is Phase.EXIT:
            seconds = test and min(max(test, 5.0), 60.0)
        elif seconds is None:
            # A short test timeout must not fail a file for importing torch.
            seconds = test and max(test, 30.0)
        return seconds or None
