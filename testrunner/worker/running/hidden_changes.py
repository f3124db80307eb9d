"""Notices when a test changes what other code would see under pytest, and here cannot.

That code is a wider tear-down in the worker, if the test is isolated; or the rest of the file, if
that is split. The controller then has the file run once more, as pytest would run it.
"""

from typing import Any

import pytest

from testrunner.model.units import Check
from testrunner.protocol.from_worker import ChangeHidden
from testrunner.state.objects.outlines import outline
from testrunner.state.tracker import Scope
from testrunner.worker.current import Wrapper
from testrunner.worker.process.channel import Channel
from testrunner.worker.reset import teardowns
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.running.holdings import Holdings


class HiddenChangesPlugin:
    def __init__(self, state: StatePlugin, channel: Channel, is_split: bool) -> None:
        self._state = state
        self._channel = channel
        self._check = Check.TESTS if is_split else None
        self._roots: list[Any] = []
        self._before: list[Any] = []
        self._counts_any_leak = self._is_opaque = False
        self._waiting = 0
        self._holdings: Holdings | None = None
        self._outlasts_file = False  # A tear-down is waiting in the session.
        state.after_test.append(self._after_test)

    def isolate(self, session: pytest.Session, waiting: list[Any], has_end_hooks: bool) -> None:
        """Start watching in an isolated child.

        `waiting` is the code that its worker will run at the wider tear-downs.
        """
        self._check = self._check or Check.TEAR_DOWNS
        self._counts_any_leak = bool(waiting) or has_end_hooks
        self._waiting = len(teardowns.pending(session, ()))
        is_relevant = waiting or self._check is Check.TESTS
        self._watch([*waiting, *self._values()] if is_relevant else [])
        self._is_opaque &= bool(waiting)

    def watch_for_the_end(self, items: list[pytest.Item], has_end_hooks: bool) -> None:
        """Watch what the session's end reads.

        Call this in a child of a session that all files share, before it disowns the tear-downs.
        """
        session = items[0].session
        wide = [each for each in self._state.wide_fixtures if each.scope in ("session", "package")]
        waiting = teardowns.pending(session, wide)
        self._outlasts_file = len(waiting) > len(teardowns.pending(session, ()))
        self._holdings = Holdings(self._state, items) if has_end_hooks else None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: Any) -> Wrapper:
        yield
        is_own_process = self._check is Check.TESTS and not self._state.is_child
        if is_own_process and not isinstance(request.node, pytest.Item):
            self._watch(self._values())
            self._is_opaque = False

    def _values(self) -> list[Any]:
        results = (fixture.cached_result for fixture in self._state.wide_fixtures)
        return [result[0] for result in results if result]

    def _watch(self, roots: list[Any]) -> None:
        self._roots = roots
        self._before, self._is_opaque = outline(roots, self._state.tracker.owners)

    def _after_test(self, scope: Scope, session: pytest.Session) -> None:
        if self._holdings and self._holdings.compare().is_read_by_hooks:
            self._channel.send(ChangeHidden(Check.SESSION, scope.id))
            self._holdings = None
        if self._check is None:
            return
        is_split = self._check is Check.TESTS
        now = outline(self._roots, self._state.tracker.owners)[0]
        has_changed = (
            self._is_opaque
            or now != self._before
            or (scope.has_left_objects and (is_split or self._counts_any_leak))
            or (bool(scope.leaks) and self._counts_any_leak)
        )
        if self._state.is_child and self._state.runs_one_test:
            has_changed |= len(teardowns.pending(session, ())) > self._waiting
        if has_changed:
            self._channel.send(ChangeHidden(self._check, scope.id))
            if self._outlasts_file:
                self._channel.send(ChangeHidden(Check.SESSION, scope.id))
            self._check = None
            self._roots = []
