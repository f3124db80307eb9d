"""Has a worker take its tests piece by piece, so that idle workers can join it."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any
from zlib import crc32

import pytest

from testrunner.metadata import Isolation
from testrunner.model.units import piece_size
from testrunner.protocol.from_worker import Divisible, PieceTaken, Retired
from testrunner.protocol.places import Cursor
from testrunner.protocol.to_worker import Assignment
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.clock import Clock
from testrunner.worker.running.left_state import LeftStatePlugin
from testrunner.worker.selection.identity import id_of, outermost_class
from testrunner.worker.selection.selector import SelectorPlugin
from testrunner.worker.session.plugins import AT_THE_END, hooks_of_the_project, other_loops

# These plugins and conftest recipes carry something from test to test.
_BINDING_MARKS = {"order", "dependency", "depends", "incremental", "xdist_group"}


@dataclass(eq=False)
class PiecesPlugin:
    """The worker goes through a list, from which this deletes what other workers have taken."""

    _assignment: Assignment
    _cursor: Cursor
    _channel: Channel
    _selector: SelectorPlugin
    _left_state: LeftStatePlugin | None

    def __post_init__(self) -> None:
        self._items: list[pytest.Item] = []
        self._pieces: deque[tuple[int, int, int]] = deque()  # Each is a number, a start and a stop.
        self._ours = 0  # This many items at the front belong to this worker.
        self._done = 0  # This many of them have run.
        self._began = Clock.now()

    def begin(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Return the list of tests to go through, which shrinks as other workers take pieces."""
        assignment = self._assignment
        cuts = [*self._cuts(items), len(items)] if self._may_divide(items) else []
        ids = "\n".join(id_of(item, assignment.unit) for item in items) if cuts else ""
        digest = crc32(f"{cuts}{ids}".encode(errors="backslashreplace"))
        if assignment.is_joining and digest != self._cursor.digest:
            return []
        if len(cuts) > 2:
            if not assignment.is_joining:
                self._channel.send(Divisible(replace(self._cursor, digest=digest), tuple(cuts)))
            if self._left_state:
                self._left_state.begin(items)
            self._pieces.extend((n, *bounds) for n, bounds in enumerate(pairwise(cuts)))
            items = self._items = list(items)
            self._take_ahead()
        return items

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        yield
        if self._pieces and item is self._items[self._done] and not item.session.shouldstop:
            self._done += 1
            self._take_ahead()

    def _take_ahead(self) -> None:
        """Take pieces until the next two tests are known: a tear-down depends on what follows."""
        while self._pieces and self._ours < self._done + 2:
            has_left_state = self._left_state and self._left_state.has_seen
            is_overdue = Clock.now() - self._began > self._cursor.longest
            if is_overdue and self._ours and not has_left_state:
                self._channel.send(Retired())
                number = self._pieces[-1][0] + 1
            else:
                number = self._cursor.advance()
            while self._pieces and self._pieces[0][0] <= number:
                piece, start, stop = self._pieces.popleft()
                if piece == number:
                    self._channel.send(PieceTaken(start, stop))
                    self._ours += stop - start
                else:
                    del self._items[self._ours : self._ours + stop - start]
                    if self._left_state:
                        self._left_state.is_divided = True

    def _may_divide(self, items: list[pytest.Item]) -> bool:
        config = items[0].config
        assignment = self._assignment
        if any(self._selector.isolation_of(item) is not Isolation.FILE for item in items):
            return False
        if other_loops(config):
            return False
        if assignment.conventions.divides_files:
            return True
        nodes = {node for item in items for node in item.listchain()}
        marks = {mark.name for node in nodes for mark in node.own_markers}
        if assignment.unit.takes_imports:
            return "xdist_group" not in marks
        return marks.isdisjoint(_BINDING_MARKS) and not hooks_of_the_project(config, AT_THE_END)

    def _cuts(self, items: Sequence[pytest.Item]) -> Iterator[int]:
        """Yield the index at which each piece starts."""
        assignment = self._assignment
        start = 0
        is_by_file = assignment.unit.takes_imports
        size = piece_size(len(items))
        for owner, members in groupby(items, _file_of if is_by_file else outermost_class):
            run = list(members)
            is_whole = is_by_file or (
                owner and not assignment.conventions.divides_files and _has_fixture(run)
            )
            yield from range(start, start + len(run), len(run) if is_whole else size)
            start += len(run)


def _file_of(item: pytest.Item) -> Any:
    return item.getparent(pytest.File)


def _has_fixture(items: Sequence[pytest.Item]) -> bool:
    """Whether these tests have a class-scoped fixture.

    pytest makes one of unittest's `setUpClass` even where that does nothing, which does not count.
    """
    for item in items:
        for name in ("setUpClass", "tearDownClass"):
            method = getattr(getattr(item, "cls", None), name, None)
            if method and getattr(method, "__module__", "") != "unittest.case":
                return True
        fixtures = internals.fixture_definitions(item) if isinstance(item, pytest.Function) else {}
        if any(d[-1].scope == "class" and "setUpClass" not in n for n, d in fixtures.items()):
            return True
    return False
