"""Accounts for one unit's tests, so that each gets exactly one outcome whatever its worker does."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from testrunner import events
from testrunner.execution.accounting import endings
from testrunner.execution.accounting.endings import (
    PYTEST_FAILED,
    PYTEST_INTERRUPTED,
    PYTEST_NO_TESTS,
    PYTEST_USAGE,
)
from testrunner.execution.accounting.rules import Rules, with_suspects
from testrunner.execution.division import Division
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import Work
from testrunner.ids import TestId
from testrunner.model import ALL_DEVICES, Check, Ending, Leak, Outcome, Result
from testrunner.protocol import from_worker
from testrunner.support.wording import counted, error_line


class Ledger:
    def __init__(
        self, number: int, work: Work, emit: events.Consumer, collect_only: bool, rules: Rules
    ) -> None:
        self.number = number
        self.work = work
        self.unit = work.unit
        self.failed: list[Result] = []
        self.halted: from_worker.Halted | None = None
        self.unseen: from_worker.ChangeHidden | None = None
        self.is_hidden_from_the_end = False  # Hooks there would have seen what its tests did.
        self.ended: from_worker.Ended | None = None
        # By the machine's state.
        self.explain: Callable[[Result], Result] = lambda failure: failure
        self.selected = 0
        self.rejection: str | None = None
        self.running: str | None = None
        self.division = work.joins
        self._announced: list[str] = []
        self._has_retired = self._is_void = self._has_left_state = False
        self._emit = emit
        self._collect_only = collect_only
        # Counters, since a test may be repeated.
        self._unconfirmed = Counter(
            work.unit.tests if work.is_owed and not (work.check or work.joins) else ()
        )
        self._is_owed = work.is_owed
        self._pending: Counter[str] = Counter()
        self._deferred: dict[from_worker.Needs, list[str]] = {}
        self._problems: dict[str, None] = {}
        self._import_errors: list[str] = []  # Among those.
        self._skipped: str | None = None
        self._has_selected = False
        self._has_progressed = False
        self._restart: from_worker.Restart | None = None
        self._rules = rules
        self._ending: Ending | None = None
        self._leaks: list[Leak] = []  # Of the running test.
        self._clues: list[str] = []
        self._warnings: dict[str, None] = {}
        self._wider_leaks: list[Leak] = []
        self._earlier_leaks: list[Leak] = []
        self._expected_failures = 0

    def expect_early_end(self) -> None:
        """The worker has been asked to leave its further tests to another."""
        self._restart = self._restart or from_worker.Restart(None)

    def hand_over_deferred(self, is_wanted: Callable[[from_worker.Needs], bool]) -> list[str]:
        """Tests that the worker has left for another."""
        chosen = list(filter(is_wanted, self._deferred))
        return [test for needs in chosen for test in self._deferred.pop(needs)]

    def give_away(self, tests: Sequence[str]) -> None:
        """To other runners."""
        for test_id in tests:
            _discard(self._unconfirmed, test_id)
        self._emit(events.UnitGave(self.number, tuple(tests)))

    @property
    def has_error(self) -> bool:
        return bool(self._problems)

    @property
    def is_unfinished(self) -> bool:
        is_any_left = self._pending or (self.division and self.division.untaken)
        return bool(is_any_left) and self._restart is None

    def take(self, message: from_worker.Message) -> None:
        match message:
            case from_worker.Collected(tests, deferred):
                self._collected(tests, deferred)
            case from_worker.Divisible():
                self.division = Division(message, self._announced, self.unit.takes_imports)
                self._pending.clear()
            case from_worker.PieceTaken(start, stop) if self.division:
                self._pending.update(self.division.take(self.number, start, stop))
            case from_worker.StateLeftForLaterTests(test_id) if self.division:
                self.division.handed_by = self.division.handed_by or test_id
            case from_worker.LeftState():
                self._has_left_state = True
            case from_worker.Retired():
                self._has_retired = True
            case events.UnitLeft():
                self._emit(replace(message, unit=self.number))
            case events.SetUpTimed() | events.Relayed() | events.GateFed() if not self.work.check:
                self._emit(replace(message, unit=self.number))
            case events.UnitSelected():
                self._has_selected = True
                if not self._is_owed:
                    self._emit(replace(message, unit=self.number))
            case from_worker.Started(test_id):
                if self.running is not None:
                    self._record(Result(self.running, Outcome.CRASHED, message="it never ended"))
                self.running = test_id
                if not self.work.check:
                    self._emit(events.TestStarted(self.number, test_id))
            case from_worker.Finished(result):
                if result.outcome is Outcome.NOT_RUN:
                    self._problems["a plugin or option keeps pytest from calling tests"] = None
                self._record(result)
            case from_worker.Leaked(leaks, clues, by_test) if not self.work.check:
                marked = list(map(self._rules.leaks.marked, leaks))
                (self._leaks if by_test else self._wider_leaks).extend(marked)
                self._clues += clues if by_test else ()
            case from_worker.Warned(category):
                self._warnings[category] = None
            case from_worker.Restart():
                self._restart = message
                if message.repeats_test:
                    self.running, self._leaks, self._clues = None, [], []
            case from_worker.Halted():
                self.halted = message
            case from_worker.ChangeHidden(Check.SESSION):
                self.is_hidden_from_the_end = True
            case from_worker.ChangeHidden():
                self.unseen = message
            case from_worker.Problem(text, is_import):
                self._problems[text] = None
                self._import_errors += [text] * is_import
            case from_worker.Rejected(text):
                self.rejection = text
            case from_worker.FileSkipped(reason):
                self._skipped = reason
            case from_worker.Ended():
                self.ended = message

    def leave_division(self, is_stopping: bool) -> list[Work]:
        """Call when the worker has ended. The last one answers for the tests that are left."""
        if (division := self.division) is None:
            return []
        division.members -= 1
        if self.work.joins and not division.has_given_to(self.number):
            # It came late, or could not collect the file beside the others, and has no say.
            division.is_open, self._is_void, self.halted, self.rejection = False, True, None, None
            self._problems.clear()
        if division.members:
            return []
        if self._has_retired and division.untaken and not (is_stopping or self._pending):
            return [Work(self.unit, is_owed=True, joins=division)]
        if division.handed_by and division.is_divided:
            self.unseen = self.unseen or from_worker.ChangeHidden(Check.TESTS, division.handed_by)
        was_to_blame = not (division.is_divided or self.work.joins)
        if (rest := division.close()) and not was_to_blame:
            self._has_progressed = True
            self.expect_early_end()
        self._pending.update(rest)
        return []

    def close(
        self, worker: Worker, is_stopping: bool, memory_death: str = "", more: Sequence[Work] = ()
    ) -> list[Work]:
        """Settle all that the worker left open. Returns the units that go on, `more` among them."""
        was_charged, follow_ups = self._charge_running_test(worker), list(more)
        if worker.lease.hides_others and self._unconfirmed and not (is_stopping or memory_death):
            follow_ups.append(self._for_all_devices())
        has_begun = self._pending or self._deferred or self._has_selected or self._problems
        if memory_death and not (self.unit.serial or has_begun or is_stopping or self.work.joins):
            self._emit(events.Notice(f"{self.unit.file}: {memory_death}; it is tried again alone"))
            follow_ups.append(Work(replace(self.unit, serial=True), self._is_owed))
            self._unconfirmed.clear()
        elif not (was_charged or worker.interrupted or self._is_void):
            self._judge_ending(worker, is_stopping, memory_death)
        if (
            self.unit.select
            and self._skipped
            and not (self._is_owed or self._problems or self.selected)
        ):
            self.rejection = (
                f"no test matches {self.unit.file}::{self.unit.select[0]}: {self._skipped}"
            )
        if self._unconfirmed and self._has_selected:
            self._problems[
                f"{counted(self._unconfirmed.total(), 'test')} vanished when the file was "
                "collected again; their ids must be the same in every process"
            ] = None

        if complaint := self._rules.leaks.complaint(self._wider_leaks):
            self._problems[complaint] = None

        if self._lacks_its_failure() and not worker.interrupted:
            self._problems["this file checks that failures are seen, and none of it failed"] = None

        rest = () if self._collect_only else tuple(self._pending.elements())
        # Without progress, a new worker would only end the same way.
        if rest and self.work.check:
            self._emit(events.Notice(f"{self.unit.file} does not get to its end in one process"))
            rest = ()
        elif rest and self._has_progressed and not (is_stopping or self._was_stopped(was_charged)):
            again = replace(self.unit, tests=rest, serial=self.unit.serial or bool(memory_death))
            follow_ups.append(Work(again, is_owed=True, follows_failure=True))
            rest = ()
            if self._restart and self._restart.reason:
                self._emit(events.Notice(f"{self._restart.reason}, so a new worker goes on"))
        follow_ups += (self._with_needs(*deferred) for deferred in self._deferred.items())
        is_cut = is_stopping or self.halted
        reason = "the run stopped" if is_cut else "its worker could not get to it"
        for test_id in (*rest, *self._unconfirmed.elements()):
            self._record(Result(test_id, Outcome.NOT_RUN, message=reason))

        import_error = self._settle_import_error()
        self._emit(
            events.UnitFinished(
                unit=self.number,
                file=self.unit.file,
                duration=round(worker.age, 3),
                error="\n\n".join(self._problems) or None,
                skipped=self._skipped,
                complete=not (worker.interrupted or self.rejection or (is_stopping and rest)),
                follow_ups=len(follow_ups),
                forked=worker.process.forked,
                host=worker.process.host,
                is_kept=bool(worker.process.stayed and worker.process.stayed.has_run_tests),
                has_left_state=self._has_left_state,
                warnings=self.ended.warnings if self.ended else 0,
                leaks=tuple(self._wider_leaks),
                import_seconds=worker.import_seconds,
                peak_memory=worker.usage.peak,
                cpu_seconds=round(worker.usage.cpu_seconds, 3),
                ending=self._ending,
                import_error=import_error,
            )
        )
        return follow_ups

    def abandon(self, tests: Sequence[str], error: str | None = None) -> None:
        """The unit gets no worker, for that error or a stop. `tests` are those found for it."""
        untaken = self.division.close() if self.division else ()
        for test_id in (*tests, *self._unconfirmed.elements(), *untaken):
            self._record(Result(test_id, Outcome.NOT_RUN, message=error or "the run stopped"))
        ending = events.UnitFinished(self.number, self.unit.file, error=error, complete=bool(error))
        self._emit(ending)

    def _settle_import_error(self) -> str:
        """All that went wrong before the file was collected. If expected, it is no failure."""
        if self._is_owed or self.unit.takes_imports or self.rejection:
            return ""
        errors = [p for p in self._problems if p in self._import_errors or not self._has_selected]
        if errors and self._rules.expects_import_error(self.unit.file):
            self._problems = {p: None for p in self._problems if p not in errors}
            self._skipped = f"its import is expected to fail: {error_line(errors[0])}"
        return "\n\n".join(errors)

    def _with_needs(self, needs: from_worker.Needs, tests: Sequence[str]) -> Work:
        """They keep at least what their unit had."""
        is_serial = needs.is_serial or self.unit.serial
        unit = replace(
            self.unit,
            tests=tuple(tests),
            serial=is_serial,
            slot=self.unit.slot if needs.slot is None else needs.slot,
            devices=ALL_DEVICES if is_serial else max(needs.devices, self.unit.devices),
            is_narrow=needs.is_narrow,
            position=needs.position,
        )
        return Work(unit, is_owed=True)

    def _for_all_devices(self) -> Work:
        """Tests that were found with all devices in sight may exist, or import, only so."""
        missing, self._unconfirmed = tuple(self._unconfirmed.elements()), Counter()
        if not (self._announced or self._deferred):
            self._problems.clear()
            self._skipped, self._is_void = None, True
        return self._with_needs(from_worker.Needs(False, ALL_DEVICES, None), missing)

    def _was_stopped(self, in_a_test: bool) -> bool:
        """Whether the suite itself has asked that no further test be run."""
        return bool(self.halted or (self.ended and not in_a_test and not self._restart))

    def _lacks_its_failure(self) -> bool:
        has_run = self._has_progressed and not self._pending
        return self.unit.launch.must_fail and has_run and not self._expected_failures

    def _collected(self, tests: tuple[str, ...], deferred: from_worker.Needs | None) -> None:
        if deferred:
            self._deferred.setdefault(deferred, []).extend(tests)
        else:
            self._pending.update(tests)
            self._announced += tests
        if self._is_owed:
            for test_id in tests:
                _discard(self._unconfirmed, test_id)
        else:
            self.selected += len(tests)
            self._emit(events.UnitCollected(self.number, tests))

    def _record(self, result: Result) -> None:
        self.running = None
        has_failed = result.outcome.is_failure
        if self.unit.launch.must_fail and result.outcome is Outcome.FAILED:
            result = replace(result, outcome=Outcome.XFAILED, detail="")
        result = self._rules.with_expectation(result)
        if self.work.check:
            self._has_progressed |= _discard(self._pending, result.id)
            self._expected_failures += has_failed
            self._look_for_hidden_failure(result, self.work.check)
            return
        if result.outcome.is_failure:
            result = self.explain(result)
        elif has_failed:
            self._expected_failures += 1
        result = with_suspects(result, self._earlier_leaks)
        if self._warnings:
            result, self._warnings = replace(result, warnings=tuple(self._warnings)), {}
        if self._leaks or self._clues:
            # A plugin that retries makes a test report the same thing again.
            leaks, clues = tuple(dict.fromkeys(self._leaks)), tuple(dict.fromkeys(self._clues))
            result = self._rules.leaks.applied(replace(result, leaks=leaks, clues=clues))
            self._earlier_leaks += leaks
            self._leaks, self._clues = [], []
        self._has_progressed |= _discard(self._pending, result.id)
        if result.outcome.is_failure:
            self.failed.append(replace(result, detail=""))
        file = TestId.parse(result.id).file if self.unit.is_joint else self.unit.file
        self._emit(events.TestFinished(self.number, file, result))

    def _look_for_hidden_failure(self, result: Result, unseen: from_worker.ChangeHidden) -> None:
        counts = result.outcome.is_failure and (result.torn_down or unseen.check is Check.TESTS)
        if counts and (result.torn_down or result.id) not in self.work.known:
            what = f"the tear-down of {result.torn_down}" if result.torn_down else result.id
            self._problems[
                f"{what} fails when the file runs in one process, as under pytest, where it sees "
                f"what tests such as {unseen.test} leave behind\n\n{result.detail}"
            ] = None

    def _charge_running_test(self, worker: Worker) -> bool:
        if self.running is None:
            return False
        test_id = self.running
        self._record(endings.result_of_cut_test(worker, test_id, self.halted, self.ended))
        for _ in range(self._pending[test_id] if worker.timed_out else 0):
            self._record(Result(test_id, Outcome.NOT_RUN, message="it has just timed out"))
        return True

    def _judge_ending(self, worker: Worker, is_stopping: bool, memory_death: str) -> None:
        """Anything but a clean ending, or one that a failure explains, fails the unit."""
        code = self.ended.exit_code if self.ended else None
        problem, has_failures = None, self.failed or self._expected_failures
        was_told_to_stop = is_stopping or self._restart is not None
        if code is None or worker.timed_out or worker.process.exit_code != 0:
            self._ending = worker.ending
            leaks = (*self._earlier_leaks, *self._wider_leaks)
            problem = endings.bad_exit(worker, memory_death, leaks)
        elif self._problems or self.rejection or (was_told_to_stop and code == PYTEST_INTERRUPTED):
            return
        elif code == PYTEST_USAGE and self.unit.launch.path and "not found: " in worker.output():
            problem = f"pytest finds no tests in {self.unit.launch.path}"
        elif code == PYTEST_USAGE and (text := endings.usage_error(worker)):
            self.rejection = text
        elif self._pending and not self._collect_only:
            problem = (
                f"pytest ended with code {code} before {counted(self._pending.total(), 'test')}"
            )
        elif code not in (0, PYTEST_NO_TESTS) and not (code == PYTEST_FAILED and has_failures):
            problem = f"it ended with exit code {code}"
        elif self.ended and self.ended.is_overruled and code and not self.failed:
            problem = f"a hook has set its exit code to {code}"
        elif not self._has_selected and self._skipped is None:
            problem = "pytest ended without collecting it"
        elif self._unconfirmed and not self._has_selected:
            problem = "it started no tests when it was run again"
        if problem:
            self._problems[endings.with_output(problem, worker)] = None


def _discard(tests: Counter[str], test_id: str) -> bool:
    if test_id not in tests:
        return False
    tests[test_id] -= 1
    if not tests[test_id]:
        del tests[test_id]
    return True
