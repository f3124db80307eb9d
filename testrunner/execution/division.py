"""One unit's tests, as several workers take them piece by piece.

Each worker takes the next piece by a cursor that they share, and says which it has got. Until
then a test is the division's, and what is left of those goes to the last worker to end.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from testrunner.protocol import Cursor

# A worker joins if so much of the unit's work is left, beyond what its start costs.
_WORTH_JOINING = 2.0
_LEAST_TIMED = 0.2


class Division:
    def __init__(self, cursor: Cursor, tests: Sequence[str], is_by_file: bool) -> None:
        self.cursor = cursor
        self.untaken = dict(enumerate(tests))
        self._size = len(tests)  # There are no more pieces than that.
        self.members = 1
        self.handed_by = ""  # A test that has left something for later ones.
        self.is_open = True  # To further workers.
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
            self._timed_since, finished = now, finished - 1
        self._finished += finished

    def wants_another(self, now: float, start_up: float, longest_running: float) -> bool:
        if not (self.is_open and self.untaken) or (self.handed_by and not self.is_divided):
            return False
        if self._is_by_file:
            return True
        if self._timed_since is None or (seconds := now - self._timed_since) < _LEAST_TIMED:
            return False
        left = seconds / (self._finished + self.members / 2) * len(self.untaken)
        return max(left, longest_running) > _WORTH_JOINING + start_up

    def close(self) -> list[str]:
        """Returns the tests that nobody has taken. A worker that comes late finds none."""
        self.is_open = False
        with suppress(FileNotFoundError):
            os.truncate(self.cursor.path, self._size)
        rest, self.untaken = list(self.untaken.values()), {}
        return rest
