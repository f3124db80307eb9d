"""Runs a probe's trials, in which tests may be only set up, and forks are made at checkpoints."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.model.results import Ending, Outcome, Result
from testrunner.protocol.from_worker import Checkpoint
from testrunner.protocol.to_worker import Assignment, Probe
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.probing.changed_files import ChangedFiles
from testrunner.worker.process import fork_safety
from testrunner.worker.process.channel import Channel
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.running import combining
from testrunner.worker.running.isolated_child import Child, reports_of
from testrunner.worker.running.wide_scopes import Inherited
from testrunner.worker.selection.identity import id_of


@dataclass(eq=False)
class ProbePlugin:
    _assignment: Assignment
    _probe: Probe
    _channel: Channel
    _state: StatePlugin
    _isolation_of: Callable[[pytest.Item], Isolation]

    def __post_init__(self) -> None:
        assignment = self._assignment
        self.last: Any = None  # The probe's last test.
        self._files: ChangedFiles | None = None
        if assignment.tracing.began:
            self._files = ChangedFiles(
                assignment.rootdir, assignment.tracing.began, assignment.tracing.own_paths
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        report.changed_file = self._files.first if self._files else ""
        if self._probe.passes_all and report.failed and not hasattr(report, "torn_down"):
            report.outcome = "passed"
            report.longrepr = None
            if report.when == "setup":  # After a passed set-up, pytest would call the test.
                report.outcome = "skipped"
                report.longrepr = ("", 0, "its set-up failed")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        test_id = id_of(item, self._assignment.unit)
        if test_id in self._probe.set_up_only:
            own = internals.own_fixtures(item)
            item.fixturenames = [name for name in item.fixturenames if name not in own]
            item.runtest = lambda: None

    def begin(self, items: list[pytest.Item]) -> None:
        self.last = items[-1]

    def sweep(self, items: list[pytest.Item]) -> None:
        """Run the tests in order, and the tail in a fork at each checkpoint.

        Fewer checkpoints than were asked for are sent if a fork is unsafe.
        """
        session = items[0].session
        wanted = Counter(self._probe.checkpoints)
        head = items[: -self._probe.tail]
        tail = items[-self._probe.tail :]
        is_whole = len(items) == len(self._assignment.unit.tests or ())
        if not is_whole or any(self._isolation_of(item) is not Isolation.FILE for item in items):
            return
        for position in range(max(wanted) + 1):
            if position:
                item = head[position - 1]
                following = items[position]
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldstop or (wanted[position] and fork_safety.obstacle_in_worker()):
                break
            for _ in range(wanted[position]):
                if (result := self.in_fork(tail)) is None:
                    return
                self._channel.send(Checkpoint(result))

    def in_fork(
        self, tail: list[pytest.Item], first: Callable[[], object] | None = None
    ) -> Result | None:
        """Call `first` and run `tail` in a fork. Return None if forking has broken a device."""
        session = tail[0].session
        victim = self._probe.victim

        def prepare() -> None:
            internals.tear_down_until(session, tail[0])
            Inherited(session, self._state).disown()
            session.config.option.tbstyle = "line"  # A long traceback takes longer than most tests.
            self._state.is_child = self._state.runs_one_test = True
            if first is not None:
                first()

        child = Child(tail, prepare, is_spent=lambda item, has_passed: False)
        for item in tail:
            child.start_next()
            answer = child.answer(self._probe.timeout if item is tail[-1] else None)
            if answer is None or answer.is_spent or answer.obstacle:
                break
        ending = Ending(child.finish())
        if answer and answer.obstacle:
            return None
        if item is not tail[-1]:
            return Result(victim, Outcome.NOT_RUN)
        if answer is None:
            outcome = Outcome.TIMEOUT if child.timed_out else Outcome.CRASHED
            return Result(victim, outcome, message=f"its process {ending}", ending=ending)
        return combining.combine(victim, reports_of(answer, item), 0.0)
