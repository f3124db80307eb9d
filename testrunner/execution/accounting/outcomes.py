"""Turns a worker's results into the run's: with expected failures, leaks and warnings applied."""

from collections.abc import Callable
from dataclasses import replace

from testrunner import events
from testrunner.execution.accounting.outstanding import Outstanding
from testrunner.execution.accounting.rules import Rules, with_suspects
from testrunner.execution.accounting.unit_status import UnitStatus
from testrunner.execution.work_queue import Work
from testrunner.ids import TestId
from testrunner.model.results import Leak, Outcome, Result
from testrunner.model.units import Check
from testrunner.protocol.from_worker import ChangeHidden, Leaked


class Outcomes:
    def __init__(
        self,
        number: int,
        work: Work,
        status: UnitStatus,
        outstanding: Outstanding,
        rules: Rules,
        emit: events.Consumer,
    ) -> None:
        self.running: str | None = None
        self.failed: list[Result] = []
        self.has_expected_failure = work.has_expected_failure
        self.earlier_leaks: list[Leak] = []  # The leaks of the tests that have finished.
        self.wider_leaks: list[Leak] = []  # The leaks that no single test has made.
        # Adds to a failure what was wrong with the machine.
        self.explain: Callable[[Result], Result] | None = None
        self._number = number
        self._work = work
        self._status = status
        self._outstanding = outstanding
        self._rules = rules
        self._emit = emit
        # These three go into the next result.
        self._leaks: list[Leak] = []
        self._clues: list[str] = []
        self._warnings: dict[str, None] = {}

    def start(self, test_id: str) -> None:
        if self.running is not None:
            self.record(Result(self.running, Outcome.CRASHED, message="it never ended"))
        self.running = test_id
        if not self._work.check:
            self._emit(events.TestStarted(self._number, test_id))

    def add_leaks(self, message: Leaked) -> None:
        marked = list(map(self._rules.leaks.marked, message.leaks))
        if message.by_test:
            self._leaks += marked
            self._clues += message.clues
        else:
            self.wider_leaks += marked

    def add_warning(self, category: str) -> None:
        self._warnings[category] = None

    def forget_running_test(self) -> None:
        """The test stays pending, so that another worker runs it again."""
        self.running = None
        self._leaks = []
        self._clues = []

    def record(self, result: Result) -> None:
        unit = self._work.unit
        self.running = None
        has_failed = result.outcome.is_failure
        if unit.launch.must_fail and result.outcome is Outcome.FAILED:
            result = replace(result, outcome=Outcome.XFAILED, detail="")
        result = self._rules.with_expectation(result)
        if self._work.check:
            self._outstanding.finish(result.id)
            if has_failed:
                self.has_expected_failure = True
            self._look_for_hidden_failure(result, self._work.check)
            return
        if result.outcome.is_failure:
            if self.explain:
                result = self.explain(result)
        elif has_failed:
            self.has_expected_failure = True
        result = with_suspects(result, self.earlier_leaks)
        if self._warnings:
            result = replace(result, warnings=tuple(self._warnings))
            self._warnings = {}
        if self._leaks or self._clues:
            result = self._with_leaks(result)
        self._outstanding.finish(result.id)
        if result.outcome.is_failure:
            self.failed.append(replace(result, detail=""))
        file = TestId.parse(result.id).file if unit.is_joint else unit.file
        self._emit(events.TestFinished(self._number, file, result))

    def _with_leaks(self, result: Result) -> Result:
        # A plugin that retries makes a test report the same thing again.
        leaks = tuple(dict.fromkeys(self._leaks))
        clues = tuple(dict.fromkeys(self._clues))
        self.earlier_leaks += leaks
        self._leaks = []
        self._clues = []
        return self._rules.leaks.applied(replace(result, leaks=leaks, clues=clues))

    def _look_for_hidden_failure(self, result: Result, change: ChangeHidden) -> None:
        """A check's tests have their outcomes already, so a new failure is the unit's error."""
        counts = result.outcome.is_failure and (result.torn_down or change.check is Check.TESTS)
        if counts and (result.torn_down or result.id) not in self._work.known:
            what = f"the tear-down of {result.torn_down}" if result.torn_down else result.id
            self._status.add_error(
                f"{what} fails when the file runs in one process, as under pytest, where it sees "
                f"what tests such as {change.test} leave behind\n\n{result.detail}"
            )
