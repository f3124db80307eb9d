"""What a worker does for a diagnosis: tests that are only set up, and forks at checkpoints."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.model import SAW_ITEMS, Ending, Outcome, Result
from testrunner.protocol.from_worker import Checkpoint, Leaked
from testrunner.protocol.to_worker import Assignment, Probe
from testrunner.worker import fork_safety, results
from testrunner.worker import pytest_internals as internals
from testrunner.worker.changed_files import ChangedFiles
from testrunner.worker.channel import Channel
from testrunner.worker.identity import id_of
from testrunner.worker.isolated_child import Child, reports_of
from testrunner.worker.noticing import noticing_reads
from testrunner.worker.options import Wrapper
from testrunner.worker.state_plugin import StatePlugin
from testrunner.worker.wide_scopes import disown


@dataclass(eq=False)
class ProbePlugin:
    _assignment: Assignment
    _probe: Probe
    _channel: Channel
    _state: StatePlugin
    _isolation_of: Callable[[pytest.Item], Isolation]

    def __post_init__(self) -> None:
        rules = self._assignment
        self._files = rules.began and ChangedFiles(rules.rootdir, rules.began, rules.own_paths)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        report.changed_file = self._files.first if self._files else ""
        if self._probe.passes_all and report.failed and not hasattr(report, "torn_down"):
            report.outcome, report.longrepr = "passed", None
            if report.when == "setup":  # Or pytest would go on to call it.
                report.outcome, report.longrepr = "skipped", ("", 0, "its set-up failed")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        test_id = id_of(item, self._assignment.unit)
        if test_id in self._probe.set_up_only:
            own = internals.own_fixtures(item)
            item.fixturenames = [name for name in item.fixturenames if name not in own]
            item.runtest = lambda: None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if id_of(item, self._assignment.unit) != self._probe.victim:
            yield
            return
        readings: set[str] = set()
        with noticing_reads(pytest.Session, ("items",), lambda: readings.add(SAW_ITEMS)):
            yield
        self._channel.send(Leaked((), tuple(readings), by_test=True))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        """Sends fewer checkpoints than were asked for if a fork is unsafe."""
        if not self._probe.checkpoints:
            return None
        items, wanted = session.items, Counter(self._probe.checkpoints)
        head, tail = items[: -self._probe.tail], items[-self._probe.tail :]
        is_whole = len(items) == len(self._assignment.unit.tests or ())
        if not is_whole or any(self._isolation_of(item) is not Isolation.FILE for item in items):
            return True
        for position in range(max(wanted) + 1):
            if position:
                item, following = head[position - 1], items[position]
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            if session.shouldstop or (wanted[position] and fork_safety.obstacle_in_worker()):
                break
            for _ in range(wanted[position]):
                if (result := self.in_fork(tail)) is None:
                    return True
                self._channel.send(Checkpoint(result))
        return True

    def in_fork(self, tail: list[pytest.Item], first: Callable[[], object] = bool) -> Result | None:
        session, victim = tail[0].session, self._probe.victim

        def prepare() -> None:
            internals.tear_down_until(session, tail[0])
            disown(session, self._state)
            session.config.option.tbstyle = "line"  # A long one takes longer than most tests.
            self._state.is_child = self._state.runs_one_test = True
            first()

        child = Child(tail, prepare, lambda *_: False, bool)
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
        return results.combine(victim, reports_of(answer, item), 0.0)
