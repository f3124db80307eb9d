"""How long a worker may take over each phase of its life."""

from enum import Enum

from testrunner.support.records import frozen


class Phase(str, Enum):
    """The value completes "timed out ..." and "crashed ..."."""

    IMPORT = "while importing and collecting"
    TEST = "in a test"
    BETWEEN = "outside any test"
    EXIT = "at exit"


@frozen
class Limits:
    """The time limits from the settings, in seconds. 0 turns a limit off."""

    test_timeout: float
    import_timeout: float | None
    grace: float

    def of(self, phase: Phase) -> float | None:
        if phase in (Phase.IMPORT, Phase.BETWEEN) and self.import_timeout is not None:
            return self.import_timeout or None
        if not self.test_timeout:
            return None
        if phase is Phase.TEST:
            return self.test_timeout
        if phase is Phase.EXIT:
            return min(max(self.test_timeout, 5.0), 60.0)
        # A short test timeout must not fail a file for importing torch.
        return max(self.test_timeout, 30.0)
