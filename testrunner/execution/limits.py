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
    """Seconds; None is no limit."""

    test: float | None
    imports: float | None
    grace: float

    @classmethod
    def derive(cls, test: float, imports: float | None, grace: float) -> "Limits":
        """0 turns a limit off. A short test timeout must not fail a file for importing torch."""
        if imports is None:
            imports = test and max(test, 30.0)
        return cls(test or None, imports or None, grace)

    def of(self, phase: Phase) -> float | None:
        if phase is Phase.TEST:
            return self.test
        if phase is Phase.EXIT:
            return self.test and min(max(self.test, 5.0), 60.0)
        return self.imports
