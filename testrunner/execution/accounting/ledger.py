"""Accounts for one unit's tests, so that each gets exactly one outcome whatever its worker does.

The ledger passes each of the worker's messages to the part that it concerns. When the worker has
ended, each test that is left goes to a new worker or is recorded as not run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from testrunner import events
from testrunner.execution.accounting.exit_judge import ExitJudge
from testrunner.execution.accounting.follow_ups import FollowUps
from testrunner.execution.accounting.membership import Membership
from testrunner.execution.accounting.outcomes import Outcomes
from testrunner.execution.accounting.outstanding import Outstanding
from testrunner.execution.accounting.rules import Rules
from testrunner.execution.accounting.unit_status import UnitStatus
from testrunner.execution.division import Division
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import Work
from testrunner.model.results import Ending, Outcome, Result
from testrunner.protocol import from_worker
from testrunner.support.wording import counted


class Ledger:
    def __init__(
        self, number: int, work: Work, emit: events.Consumer, collect_only: bool, rules: Rules
    ) -> None:
        self.number = number
        self.work = work
        self.unit = work.unit
        self.selected = 0  # How many tests this worker was the first to announce.
        self.status = UnitStatus()
        self.outstanding = Outstanding(work)
        self.outcomes = Outcomes(number, work, self.status, self.outstanding, rules, emit)
        self.membership = Membership(number, work, self.status, self.outstanding)
        self._emit = emit
        self._collect_only = collect_only
        self._rules = rules

    @property
    def division(self) -> Division | None:
        return self.membership.division

    @property
    def is_unfinished(self) -> bool:
        is_any_left = self.outstanding.pending or (self.division and self.division.untaken)
        return bool(is_any_left) and self.status.restart is None

    def take(self, message: from_worker.Message) -> None:
        match message:
            case from_worker.Started(test_id):
                self.outcomes.start(test_id)
            case from_worker.Finished(result):
                if result.outcome is Outcome.NOT_RUN:
                    self.status.add_error("a plugin or option keeps pytest from calling tests")
                self.outcomes.record(result)
            case from_worker.Leaked() if not self.work.check:
                self.outcomes.add_leaks(message)
            case from_worker.Warned(category):
                self.outcomes.add_warning(category)
            case from_worker.Restart():
                self.status.restart = message
                if message.repeats_test:
                    self.outcomes.forget_running_test()
            case from_worker.Collected(tests, needs):
                self._add_collected(tests, needs)
            case events.UnitSelected():
                self.status.has_selected = True
                if not self.work.is_owed:
                    self._emit(replace(message, unit=self.number))
            case events.UnitLeft():
                self._emit(replace(message, unit=self.number))
            case events.SetUpTimed() | events.Relayed() | events.GateFed() if not self.work.check:
                self._emit(replace(message, unit=self.number))
            case _:
                self.membership.take(message)
                self.status.take(message)

    def give_away(self, tests: Sequence[str]) -> None:
        """Note that other runners of the build now answer for these tests."""
        self.outstanding.confirm(tests)
        self._emit(events.UnitGave(self.number, tuple(tests)))

    def close(
        self, worker: Worker, is_stopping: bool, memory_death: str = "", more: Sequence[Work] = ()
    ) -> list[Work]:
        """Settle all that the worker left open. Returns the work that follows, `more` first."""
        status = self.status
        outstanding = self.outstanding
        judge = ExitJudge(worker, self.unit, status, outstanding, self.outcomes, self._collect_only)
        follow_ups = FollowUps(self.work, status, outstanding, self._emit)

        ended_in_a_test = judge.blame_running_test()
        may_lack_devices = worker.lease.hides_others and outstanding.unconfirmed
        if may_lack_devices and not (is_stopping or memory_death):
            follow_ups.retry_with_all_devices()
        if memory_death and not is_stopping and follow_ups.can_retry_alone():
            follow_ups.retry_alone(memory_death)
        elif not (ended_in_a_test or worker.interrupted or status.is_void):
            judge.judge(is_stopping, memory_death)
        self._check_unit(worker)

        rest = () if self._collect_only else tuple(outstanding.pending.elements())
        is_stopped = is_stopping or status.was_stopped_by_suite(ended_in_a_test)
        if rest and self.work.check:
            self._emit(events.Notice(f"{self.unit.file} does not get to its end in one process"))
            rest = ()
        # Without progress, a new worker would only end the same way.
        elif rest and outstanding.has_progressed and not is_stopped:
            follow_ups.continue_with(rest, alone=bool(memory_death))
            rest = ()
        follow_ups.add_deferred()

        is_cut = is_stopping or status.halted
        reason = "the run stopped" if is_cut else "its worker could not get to it"
        self._record_not_run((*rest, *outstanding.unconfirmed.elements()), reason)

        further_work = [*more, *follow_ups.added]
        if self.unit.launch.must_fail and self.outcomes.has_expected_failure:
            further_work = [replace(work, has_expected_failure=True) for work in further_work]
        is_complete = not (worker.interrupted or status.rejection or (is_stopping and rest))
        self._finish_unit(worker, is_complete, len(further_work), judge.bad_ending)
        return further_work

    def abandon(self, tests: Sequence[str], error: str | None = None) -> None:
        """End a unit that gets no worker, for that error or a stop. `tests` were found for it."""
        untaken = self.division.close() if self.division else ()
        left = (*tests, *self.outstanding.unconfirmed.elements(), *untaken)
        self._record_not_run(left, error or "the run stopped")
        ending = events.UnitFinished(self.number, self.unit.file, error=error, complete=bool(error))
        self._emit(ending)

    def _add_collected(self, tests: tuple[str, ...], needs: from_worker.Needs | None) -> None:
        self.outstanding.add(tests, needs)
        if self.work.is_owed:
            self.outstanding.confirm(tests)
        else:
            self.selected += len(tests)
            self._emit(events.UnitCollected(self.number, tests))

    def _record_not_run(self, tests: Iterable[str], reason: str) -> None:
        for test_id in tests:
            self.outcomes.record(Result(test_id, Outcome.NOT_RUN, message=reason))

    def _check_unit(self, worker: Worker) -> None:
        """Find what is wrong with the unit as a whole, however its worker has exited."""
        unit = self.unit
        status = self.status
        outstanding = self.outstanding
        has_found_nothing = not (self.work.is_owed or status.errors or self.selected)
        if unit.select and status.skipped and has_found_nothing:
            status.rejection = f"no test matches {unit.file}::{unit.select[0]}: {status.skipped}"
        if outstanding.unconfirmed and status.has_selected:
            status.add_error(
                f"{counted(outstanding.unconfirmed.total(), 'test')} vanished when the file was "
                "collected again; their ids must be the same in every process"
            )
        if complaint := self._rules.leaks.complaint(self.outcomes.wider_leaks):
            status.add_error(complaint)
        has_run_all = outstanding.has_progressed and not outstanding.pending
        lacks_its_failure = unit.launch.must_fail and not self.outcomes.has_expected_failure
        if lacks_its_failure and has_run_all and not worker.interrupted:
            status.add_error("this file checks that failures are seen, and none of it failed")

    def _finish_unit(
        self, worker: Worker, is_complete: bool, follow_ups: int, bad_ending: Ending | None
    ) -> None:
        status = self.status
        import_error = ""
        if not (self.work.is_owed or self.unit.takes_imports or status.rejection):
            import_error = status.settle_import_errors(self.unit.file, self._rules)
        self._emit(
            events.UnitFinished(
                unit=self.number,
                file=self.unit.file,
                duration=round(worker.age, 3),
                error="\n\n".join(status.errors) or None,
                skipped=status.skipped,
                complete=is_complete,
                follow_ups=follow_ups,
                forked=worker.process.forked,
                host=worker.process.host,
                is_kept=bool(worker.process.stayed and worker.process.stayed.has_run_tests),
                has_left_state=status.has_left_state,
                warnings=status.ended.warnings if status.ended else 0,
                leaks=tuple(self.outcomes.wider_leaks),
                import_seconds=worker.import_seconds,
                peak_memory=worker.usage.peak,
                cpu_seconds=round(worker.usage.cpu_seconds, 3),
                ending=bad_ending,
                import_error=import_error,
            )
        )
