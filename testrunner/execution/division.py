"""One unit's tests, as several workers take them piece by piece.

Each worker takes the next piece by a cursor that they share, and says which it has got. Until
then a test is the division's, and what is left of those goes to the last worker to end.
"""

import os
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from testrunner.protocol.from_worker import Divisible

_LEAST_TIMED = 0.2
_OTHER_RUNNERS = 0  # The member number under which tests are given to other runners.


class Division:
    def __init__(self, divisible: Divisible, tests: Sequence[str], is_by_file: bool) -> None:
        self.cursor = divisible.cursor
        self._cuts = divisible.cuts
        self.untaken = dict(enumerate(tests))
        self._size = len(tests)  # There are no more pieces than that.
        self.members = 1
        self.state_left_by = ""  # A test that has left state for later ones.
        self.is_open = True  # Further workers may join.
        self._is_by_file = is_by_file
        self._takers: set[int] = set()
        self._finished = 0
        self._timed_since: float | None = None

    @property
    def is_divided(self) -> bool:
        return len(self._takers) > 1

    def has_given_to(self, member: int) -> bool:
        return member in self._takers

    def take(self, member: int, start: int, stop: int) -> list[str]:
        self._takers.add(member)
        return [self.untaken.pop(index) for index in range(start, stop)]

    def note_progress(self, finished: int, now: float) -> None:
        """The first test is not timed, since it pays for imports and fixtures."""
        if finished and self._timed_since is None:
            self._timed_since = now
            finished -= 1
        self._finished += finished

    def seconds_left(self, now: float, longest_running: float) -> float:
        """Estimate by the pace so far. Returns 0 while that is unknown, or no worker may join."""
        if not (self.is_open and self.untaken) or (self.state_left_by and not self.is_divided):
            return 0.0
        if self._is_by_file:
            return inf
        if self._timed_since is None:
            return 0.0
        seconds = now - self._timed_since
        if seconds < _LEAST_TIMED:
            return 0.0
        left = seconds / (self._finished + self.members / 2) * len(self.untaken)
        return max(left, longest_running)

    def give(self, share: float) -> list[str]:
        """Take the next pieces for another runner: about that share of the untaken tests."""
        cuts = self._cuts
        first = next(iter(self.untaken), self._size)
        end = first + round(share * len(self.untaken))
        pieces = bisect_left(cuts, end) - bisect_left(cuts, first)
        if pieces < 1:
            return []
        number = self.cursor.advance(pieces)
        last = len(cuts) - 1
        start = cuts[min(number, last)]
        stop = cuts[min(number + pieces, last)]
        return self.take(_OTHER_RUNNERS, start, stop) if start < stop else []

    def close(self) -> list[str]:
        """Returns the tests that nobody has taken. A worker that comes late finds none."""
        self.is_open = False
        with suppress(FileNotFoundError):
            os.truncate(self.cursor.path, self._size)
        rest = list(self.untaken.values())
        self.untaken = {}
        return rest
