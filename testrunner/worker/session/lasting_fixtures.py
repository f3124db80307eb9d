"""The fixtures that outlast a file. The session sets them up before it forks, and ends them."""

from contextlib import suppress

import pytest

from testrunner.metadata import Isolation
from testrunner.protocol.from_worker import Problem
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current
from testrunner.worker.reset import teardowns
from testrunner.worker.running.stops import catching_stops
from testrunner.worker.running.worker import OUTCOMES, Worker
from testrunner.worker.session import plugins

# In these hooks the project may skip a test, or prepare what a fixture needs.
_AROUND_FIXTURES = ("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtest_teardown")


class LastingFixtures:
    def __init__(self, current: Current, worker: Worker, session: pytest.Session) -> None:
        self.last: pytest.Item | None = None  # The last of the tests that have run.
        self._current, self._worker, self._session = current, worker, session
        self._problems: list[Problem] = []

    def set_up(self, items: list[pytest.Item], may_fork: bool) -> int:
        """Sets up the wide fixtures of these tests.

        Returns pytest's exit code if that has ended the session, or else 0.
        """
        worker, session = self._worker, self._session
        always_drops = self._current.assignment.separation.always_drops
        if any("tmp_path_factory" in getattr(item, "fixturenames", ()) for item in items):
            with suppress(OSError, AttributeError):  # The test will meet the same error.
                internals.temporary_paths(session.config).getbasetemp()
        with catching_stops(self._current, session) as stop, worker.watching(session):
            self._tear_down_until(items[0])
            self.note_last(items)
            for item in self._to_set_up(items, may_fork):
                worker.wide.set_up(item, Isolation.FILE)
                if not (always_drops or worker.wide.is_skipped(item)):
                    break
        return stop.exit_code

    def note_last(self, items: list[pytest.Item]) -> None:
        if self._current.assignment.relay or not self.last:
            self.last = items[-1]

    def have_tear_downs(self) -> bool:
        """Whether any code but pytest's waits for the session's end."""
        return bool(teardowns.pending(self._session, self._worker.state.wide_fixtures))

    def tear_down(self) -> list[Problem]:
        """Tears down the fixtures that are left. Returns what any tear-down so far has raised."""
        if self.last:
            with self._worker.watching(self._session):
                self._tear_down_until(None)
        return self._problems

    def _to_set_up(self, items: list[pytest.Item], may_fork: bool) -> list[pytest.Item]:
        """The tests whose wide fixtures may be set up before the fork.

        A test must not find a fixture that under pytest only a later test sets up. So `set_up`
        stops at the first test that is not skipped, unless no fork may be kept for setting up
        another fixture.
        """
        rules = self._current.assignment
        if rules.unit.is_joint or rules.separation.is_in_place:
            return []
        if rules.separation.always_drops:
            return items if self._worker.wide.share_wide_parameters(items, []) else []
        has_own_hooks = plugins.hooks_of_the_project(self._session.config, _AROUND_FIXTURES)
        return items if may_fork and not has_own_hooks else []

    def _tear_down_until(self, following: pytest.Item | None) -> None:
        problems = self._worker.tear_down(self._session, following)
        # pytest charges the error to the last test, and so hides it if that is expected to fail.
        if problems and not (self.last and _is_expected_to_fail(self.last)):
            self._problems += problems


def _is_expected_to_fail(item: pytest.Item) -> bool:
    with suppress(*OUTCOMES):
        expected = None if item.config.option.runxfail else internals.xfail_of(item)
        return bool(expected and not expected.raises)
    return False
