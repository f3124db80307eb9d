"""Decides whether the way in which a worker has ended fails its running test, or its unit."""

from dataclasses import dataclass

from testrunner.execution.accounting import endings
from testrunner.execution.accounting.endings import (
    PYTEST_FAILED,
    PYTEST_INTERRUPTED,
    PYTEST_NO_TESTS,
    PYTEST_USAGE,
)
from testrunner.execution.accounting.outcomes import Outcomes
from testrunner.execution.accounting.outstanding import Outstanding
from testrunner.execution.accounting.unit_status import UnitStatus
from testrunner.execution.supervision import Worker
from testrunner.model.results import Ending, Outcome, Result
from testrunner.model.units import Unit
from testrunner.support.wording import counted


@dataclass
class ExitJudge:
    worker: Worker
    unit: Unit
    status: UnitStatus
    outstanding: Outstanding
    outcomes: Outcomes
    collect_only: bool
    bad_ending: Ending | None = None  # Set if the worker died or hung outside any test.

    def blame_running_test(self) -> bool:
        """Give an outcome to the test that was running. Returns whether there was one."""
        test_id = self.outcomes.running
        if test_id is None:
            return False
        self.outcomes.record(
            endings.result_of_cut_test(self.worker, test_id, self.status.halted, self.status.ended)
        )
        if self.worker.timed_out:
            repeats = self.outstanding.pending[test_id]
            not_run = Result(test_id, Outcome.NOT_RUN, message="it has just timed out")
            for _ in range(repeats):
                self.outcomes.record(not_run)
        return True

    def judge(self, is_stopping: bool, memory_death: str) -> None:
        """Anything but a clean ending, or one that a failure explains, fails the unit."""
        worker = self.worker
        status = self.status
        path = self.unit.launch.path
        pending = self.outstanding.pending
        code = status.ended.exit_code if status.ended else None
        has_failures = self.outcomes.failed or self.outcomes.has_expected_failure
        was_told_to_stop = is_stopping or status.restart is not None
        problem = None
        if code is None or worker.timed_out or worker.process.exit_code != 0:
            self.bad_ending = worker.ending
            leaks = (*self.outcomes.earlier_leaks, *self.outcomes.wider_leaks)
            problem = endings.bad_exit(worker, memory_death, leaks)
        elif status.errors or status.rejection or (was_told_to_stop and code == PYTEST_INTERRUPTED):
            return
        elif code == PYTEST_USAGE and path and "not found: " in worker.output():
            problem = f"pytest finds no tests in {path}"
        elif code == PYTEST_USAGE and (text := endings.usage_error(worker)):
            status.rejection = text
        elif pending and not self.collect_only:
            problem = f"pytest ended with code {code} before {counted(pending.total(), 'test')}"
        elif code not in (0, PYTEST_NO_TESTS) and not (code == PYTEST_FAILED and has_failures):
            problem = f"it ended with exit code {code}"
        elif status.ended and status.ended.is_overruled and code and not self.outcomes.failed:
            problem = f"a hook has set its exit code to {code}"
        elif not status.has_selected and status.skipped is None:
            problem = "pytest ended without collecting it"
        elif self.outstanding.unconfirmed and not status.has_selected:
            problem = "it started no tests when it was run again"
        if problem:
            status.add_error(endings.with_output(problem, worker))
