"""Hands out work, and takes back what was not finished."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Protocol

from testrunner.execution.division import Division
from testrunner.model.units import Unit
from testrunner.protocol.from_worker import ChangeHidden
from testrunner.protocol.to_worker import Probe

_LOOK_AHEAD = 8  # How far the queue is searched when its front waits for memory or devices.


@dataclass(frozen=True, eq=False)
class Work:
    """What one worker does."""

    unit: Unit
    is_owed: bool = False  # An earlier worker announced these tests, so none may go missing.
    follows_failure: bool = False  # It finishes a file whose worker crashed or timed out.
    # Its tests have their outcomes, and it only looks for failures that those may have hidden.
    check: ChangeHidden | None = None
    known: frozenset[str] = frozenset()  # Tests and tear-downs that have failed already.
    has_expected_failure: bool = False  # The unit must fail, and an earlier worker has seen that.
    probe: Probe | None = None
    joins: Division | None = None  # It takes pieces of another worker's unit.
    is_extra: bool = False  # It joins as a further worker, and replaces none that has ended.


class WorkQueue(Protocol):
    @property
    def is_done(self) -> bool:
        """Whether nothing waits, and all work that was taken is finished."""

    def take(self, accepts: Callable[[Work], bool]) -> Work | None:
        """Take the first work that is accepted; serial work only once no other waits."""

    @property
    def is_dry(self) -> bool:
        """Whether nothing waits that could run beside other work."""

    def add(self, work: Work) -> None:
        """Put work that has come up during the run at the front."""

    def finish(self, work: Work, rest: Sequence[Work]) -> None:
        """Finish `work`, and queue the `rest` that it leaves: at the front, or a check at the end.

        Where pytest's order is kept, the rest goes to its position in that order.
        """

    def withdraw(self) -> list[Work]:
        """Remove and return all work that waits."""


class LocalQueue:
    def __init__(self, work: Iterable[Work]) -> None:
        self._shared: deque[Work] = deque()
        self._serial: deque[Work] = deque()
        self._taken: set[Work] = set()
        for each in work:
            self.append(each)

    @property
    def is_done(self) -> bool:
        return not (self.has_waiting or self._taken)

    @property
    def is_dry(self) -> bool:
        return not self._shared

    @property
    def has_waiting(self) -> bool:
        return bool(self._shared or self._serial)

    def append(self, work: Work) -> None:
        self._queue_of(work).append(work)

    def add(self, work: Work) -> None:
        self._queue_of(work).appendleft(work)

    def take(self, accepts: Callable[[Work], bool]) -> Work | None:
        queue = self._shared or self._serial
        if work := next(filter(accepts, _near_the_front(queue)), None):
            queue.remove(work)
            self._taken.add(work)
        return work

    def finish(self, work: Work, rest: Sequence[Work]) -> None:
        self._taken.remove(work)
        for each in rest:
            queue = self._queue_of(each)
            earlier = takewhile(partial(_comes_before, each), queue)
            queue.insert(sum(1 for _ in earlier), each)

    def withdraw(self) -> list[Work]:
        waiting = [*self._shared, *self._serial]
        self._shared.clear()
        self._serial.clear()
        return waiting

    def _queue_of(self, work: Work) -> deque[Work]:
        return self._serial if work.unit.serial else self._shared


def _comes_before(new: Work, waiting: Work) -> bool:
    return bool(new.check) or waiting.unit.position < new.unit.position


def _near_the_front(queue: Iterable[Work]) -> Iterator[Work]:
    """Work that waits for one slot does not count, or it could keep the others idle."""
    passed = 0
    for work in queue:
        yield work
        if work.unit.slot is None:
            passed += 1
        if passed == _LOOK_AHEAD:
            return
