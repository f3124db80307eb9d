"""`--deadline`: the steps by which a command gets to its end in time."""

import time
from dataclasses import dataclass
from enum import Enum
from math import inf

from testrunner.support.wording import duration

_RESERVE_SHARE = 0.1
_LEAST_RESERVE = 2.0
_MOST_RESERVE = 180.0
_GRACE_SHARE = 0.1  # The share of the reserve that a process gets to end by itself.


class Step(float, Enum):
    """Each begins when this share of the reserve is left. After the last, reports are written."""

    INTERRUPT_WORKERS = 1.0
    KILL_WORKERS = 0.75
    STOP_NAMING_TESTS = 0.55
    KILL_SESSIONS = 0.35


@dataclass
class Deadline:
    seconds: float = inf
    began: float = 0.0  # A reading of the monotonic clock.
    has_cut: bool = False  # It has kept some work from getting to its end.

    @property
    def reserve(self) -> float:
        usual = min(max(_RESERVE_SHARE * self.seconds, _LEAST_RESERVE), _MOST_RESERVE)
        return min(usual, self.seconds / 2)

    @property
    def grace(self) -> float:
        """The longest that a process may take to end by itself."""
        return _GRACE_SHARE * self.reserve if self.seconds < inf else inf

    @property
    def reason(self) -> str:
        return f"the deadline of {duration(self.seconds)} is near"

    def is_time_to(self, step: Step) -> bool:
        return time.monotonic() >= self.began + self.seconds - step * self.reserve
