"""Runs units in the pool, reports on them as events, and decides when to stop early."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace

from testrunner import events
from testrunner.execution.accounting.checks import Checks
from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.accounting.rules import Rules
from testrunner.execution.batch import Batch, Spawn
from testrunner.execution.deadline import Step
from testrunner.execution.idle import WORTH_JOINING, Backlog, backlogs
from testrunner.execution.pool import Pool
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import LocalQueue, Work, WorkQueue
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.units import Unit, whole_files
from testrunner.protocol.from_worker import Finished, Halted, Message
from testrunner.protocol.to_worker import Task
from testrunner.selection import LeftOut
from testrunner.support.records import frozen
from testrunner.support.wording import counted

# After an early stop, time spent on naming the tests of the files that were not reached.
_NAMING_SECONDS = 3.0
_LONG = 3.0  # Seconds from which `-v` says why a unit was not divided.


@frozen
class Policy:
    jobs: int
    keep_going: bool = True
    max_failures: int = 0
    rules: Rules = field(default_factory=Rules)
    # Judges the failures so far, and returns how many are excused.
    excuse: Callable[[], int] | None = None
    # Like `excuse`, but only for the failures whose files have ended, while others run.
    excuse_early: Callable[[], int] | None = None
    # Whether `excuse_early` has any failure to judge.
    has_early_failures: Callable[[], bool] | None = None
    # Whether trials can be forked from the session as it was before the last file, but not later.
    judges_at_once: Callable[[], bool] | None = None
    unwanted: frozenset[str] = frozenset()  # Files that are known to have no test of the run.
    # Each file's tests, if a session has named them all.
    tests: Mapping[str, Sequence[str]] | None = None


class UnitBatch(Batch):
    def __init__(
        self,
        pool: Pool,
        setup: WorkerSetup,
        units: Sequence[Unit],
        policy: Policy,
        emit: events.Consumer,
        queue: WorkQueue | None = None,
    ) -> None:
        """Without a queue, units start in the order given, the serial ones last."""
        unwanted = [unit for unit in units if unit.file in policy.unwanted]
        units = [unit for unit in units if unit.file not in policy.unwanted]
        super().__init__(setup, queue or LocalQueue(map(Work, units)))
        self.selected = 0
        self._pool = pool
        self._policy = policy
        self._emit = emit
        self._numbers = itertools.count(1)
        self._ledgers: dict[Worker, Ledger] = {}
        self._checks = Checks(units)
        self._unexcused = 0
        self._files_going_on = 0  # How many files go on in a new worker after a failure.
        self._has_file_failed = False
        self._is_judging = False
        self._is_judging_early = False
        self._is_halted = False
        self._failed_files: set[str] = set()
        self._is_excused_stop = False  # The suite has ended the run, with the code 0.
        # Hooks at the session's end would have seen what some unit's tests did.
        self.is_hidden_from_session_end = False
        # Ids that any one variant of their file may have.
        self._unmatched = {u.file: u.select[0] for u in units if u.select and u.launch.variant}
        pool.warm(setup, units)
        for unit, number in zip(unwanted, self._numbers, strict=False):
            emit(events.UnitSelected(number, {LeftOut.DESELECTED: 0}, ()))
            emit(events.UnitFinished(number, unit.file))

    @property
    def has_failed(self) -> bool:
        return bool(self._failures) or (self.is_stopping and not self._is_excused_stop)

    @property
    def may_start(self) -> bool:
        return self._room > 0

    @property
    def _room(self) -> int:
        """How many further workers may start. One place is kept for a verdict that is due."""
        if self.is_stopping or self._is_judging or self._needs_verdicts():
            return 0
        jobs = self._policy.jobs
        if self._wants_verdict():
            jobs -= 1
        return jobs - len(self.running)

    @property
    def _failures(self) -> int:
        """The number of failures that count towards a stop. A build adds its other runners'."""
        return self._unexcused

    def run(self, until: Callable[[], bool] | None = None) -> None:
        """Run all units, or cancel the rest as soon as `until` holds."""

        def should_pause() -> bool:
            return self._blocking_step() is not None or (until is not None and until())

        while True:
            self._pool.run(self, should_pause)
            step = self._blocking_step()
            if step is None:
                break
            step()
        if not self.is_done:
            self.cancel("it has what it needs", at_once=True)
            self._pool.run(self)
        if not self.has_failed:
            for file, name in self._unmatched.items():
                self.rejection = f"no test matches {file}::{name}"
        self._abandon(self.queue.withdraw())
        self._judge()

    def _blocking_step(self) -> Callable[[], object] | None:
        """Return the step that is due, if any.

        It runs outside the pool's loop, since it has to turn that loop itself.
        """
        if self._needs_verdicts():
            return self._stop_unless_excused
        return self._judge_early if self._may_judge() else None

    def find_more(self) -> bool:
        """Let an idle worker join a long unit."""
        if self._pool.free_slots and self.queue.is_dry:
            for backlog in filter(self._is_worth_joining, self._backlogs()):
                if self._pool.has_room(self.setup, backlog.ledger.unit):
                    self.queue.add(backlog.for_a_joiner())
                    return True
        return False

    def _backlogs(self) -> list[Backlog]:
        return list(backlogs(self._ledgers, self._pool.launcher.now()))

    def _is_worth_joining(self, backlog: Backlog) -> bool:
        return backlog.seconds > WORTH_JOINING + backlog.start_up

    def start(self, work: Work, spawn: Spawn) -> Worker:
        work = self._checks.prepare(work)
        unit = work.unit
        max_failures = 0
        if self._policy.max_failures and not work.check:
            max_failures = max(1, self._policy.max_failures - self._failures)
        is_real_run = self.setup.template.task is Task.RUN and not work.check
        setup = (self.setup.without_reset() if work.check else self.setup).assigning(
            defer_serial=self._policy.jobs > 1 and not unit.serial and self.setup.runs_tests,
            defer_groups=self._pool.slots > 1 and is_real_run and unit.slot is None,
            max_failures=max_failures,
        )
        worker = spawn(replace(setup, relays=setup.relays and is_real_run), work)
        ledger = self._ledgers[worker] = self._new_ledger(work)
        if work.joins:
            work.joins.members += 1
        self._emit(
            events.UnitStarted(
                unit=ledger.number,
                file=unit.file,
                seed=worker.assignment.seed,
                serial=unit.serial,
                log=worker.process.public_log or worker.process.log,
                isolation=unit.isolation,
                part=unit.part,
                is_follow_up=work.is_owed,
                variant=unit.launch.variant,
                devices=worker.lease.ids,
                sees_all_devices=worker.lease.shows_others,
                is_joining=work.is_extra,
                is_piece=bool(work.joins or (unit.is_piece and unit.claim)),
                files=unit.imports if unit.is_joint else (),
            )
        )
        ledger.outcomes.explain = lambda result: self._pool.monitor.explained(result, worker)
        return worker

    def handle_messages(self, worker: Worker, messages: Iterable[Message]) -> None:
        ledger = self._ledgers[worker]
        failed = ledger.outcomes.failed
        failed_before = len(failed)
        finished = 0
        for message in messages:
            if isinstance(message, events.Notice):
                self._pool.launcher.notify(message.text)
            else:
                ledger.take(message)
                if isinstance(message, Finished):
                    finished += 1
        if ledger.division:
            ledger.division.note_progress(finished, self._pool.launcher.now())
        self._unexcused += len(failed) - failed_before
        if len(failed) > failed_before and self._is_at_limit(self._failures):
            # Its place is needed for the verdict. If that excuses it, a new worker goes on.
            ledger.status.expect_early_end()
            worker.request_stop()
        if reminder := worker.reminder():
            subject = ledger.outcomes.running or ledger.unit.file
            self._emit(events.StillRunning(ledger.number, subject, *reminder))

    def worker_ended(self, worker: Worker) -> list[Work]:
        ledger = self._ledgers.pop(worker)
        status = ledger.status
        if worker.debugged and ledger.is_unfinished:
            self.stop("the debugger was quit")
        if status.halted and self.setup.runs_tests:
            self._halt(status.halted, is_shared=bool(worker.process.start_by))
        self.is_hidden_from_session_end |= status.is_hidden_from_session_end
        failed_before = len(ledger.outcomes.failed)
        is_cut = self.is_stopping or worker.interrupted
        more = ledger.membership.leave(is_cut)
        if ledger.division and ledger.division.state_left_by and worker.age > _LONG:
            self._pool.launcher.explain(
                f"{ledger.unit.file} runs whole in one worker, since "
                f"{ledger.division.state_left_by} leaves something for later tests"
            )
        if not is_cut:
            more += self._checks.needed_after(ledger)
        rest = ledger.close(worker, is_cut, self._pool.monitor.memory_death(worker), more)
        self._checks.note_failures(ledger)
        self._unexcused += len(ledger.outcomes.failed) - failed_before
        if status.errors:
            self._unexcused += 1
        self._files_going_on += sum(1 for work in rest if work.follows_failure)
        if ledger.work.follows_failure:
            self._files_going_on -= 1
        is_shared = ledger.division and ledger.division.members
        self._has_file_failed = bool(self._failures) and not (self._files_going_on or is_shared)
        self._release_file_if_done(ledger, has_follow_up=bool(rest))
        self.selected += ledger.selected
        if ledger.selected:
            self._unmatched.pop(ledger.unit.file, None)
        if status.rejection:
            self.rejection = self.rejection or status.rejection
            self.cancel("the command line is wrong")
        return rest

    def stop(self, reason: str) -> None:
        if not self.is_stopping:
            self._emit(events.RunStopping(reason))
            super().stop(reason)

    def _halt(self, halted: Halted, is_shared: bool) -> None:
        """A session that `is_shared` by all files would have run none of the others."""
        if halted.is_failure or is_shared:
            self._is_halted |= halted.is_failure
            if halted.is_failure:
                self._is_excused_stop = False
            elif not self.is_stopping:
                self._is_excused_stop = True
            cause = (
                "a hook has stopped the session" if halted.is_by_hook else "pytest.exit was called"
            )
            self.stop(f"{cause}: {halted.reason}")

    def _release_file_if_done(self, ledger: Ledger, has_follow_up: bool) -> None:
        file = ledger.unit.file
        if ledger.outcomes.failed:
            self._failed_files.add(file)
        is_going_on = has_follow_up or any(
            other.unit.file == file for other in self._ledgers.values()
        )
        if not is_going_on and file not in self._failed_files:
            self._pool.launcher.release(file)

    def _may_judge(self) -> bool:
        """A verdict is one trial after another, so it is best begun while others have work."""
        is_held = self.is_stopping or self._is_halted or any(w.is_alone for w in self.running)
        has_other_work = self._policy.jobs > 1 and (self.running or not self.queue.is_dry)
        if is_held or not has_other_work or self._policy.has_early_failures is None:
            return False
        return self._policy.has_early_failures()

    def _wants_verdict(self) -> bool:
        return self._is_judging_early or self._may_judge()

    def _judge_early(self) -> None:
        self._is_judging_early = True
        excused = self._policy.excuse_early() if self._policy.excuse_early else 0
        self._is_judging_early = False
        self._unexcused -= excused

    def _is_at_limit(self, failures: int) -> bool:
        return 0 < self._policy.max_failures <= failures

    def _needs_verdicts(self) -> bool:
        """Whether no further worker may start until its failures have been judged."""
        judges_at_once = self._policy.judges_at_once
        is_urgent = not self._policy.keep_going or (judges_at_once and judges_at_once())
        is_file_enough = self._has_file_failed and self._failures and is_urgent
        return not self.is_stopping and bool(is_file_enough or self._is_at_limit(self._failures))

    def _stop_unless_excused(self) -> None:
        is_file_enough = self._has_file_failed and not self._policy.keep_going
        self._has_file_failed = False
        standing = self._judge()
        if self._is_at_limit(standing):
            self.stop(f"{counted(standing, 'failure')}, and that is the limit")
        elif standing and is_file_enough:
            self.stop("a file failed; --keep-going runs the rest")

    def _judge(self) -> int:
        """Returns how many failures stand, without those that have come in the meantime."""
        standing = self._failures
        if not self.rejection and not self._is_halted:
            self._is_judging = True
            excused = self._policy.excuse() if self._policy.excuse else 0
            self._is_judging = False
            self._unexcused -= excused
            standing -= excused
        if self._pool.interrupts.count:
            self.stop(self._pool.interrupts.reason)
        return standing

    def _new_ledger(self, work: Work) -> Ledger:
        collect_only = not self.setup.runs_tests
        return Ledger(next(self._numbers), work, self._emit, collect_only, self._policy.rules)

    def _abandon(
        self, rest: list[Work], error: str | None = None, seconds: float = _NAMING_SECONDS
    ) -> None:
        """Record the tests of work that gets no worker as not run.

        Up to `seconds` are spent on finding their names.
        """
        unnamed = [work.unit for work in rest if not work.is_owed]
        found = self._tests_of(unnamed, seconds) if unnamed and seconds else {}
        for work in rest:
            if work.is_extra:
                continue
            unit = work.unit
            avoided = set(work.unit.avoided)
            names = () if work.is_owed else found.get(unit.file, ())
            own = filter(unit.takes, unit.tests or names) if names else ()
            self._new_ledger(work).abandon([test for test in own if test not in avoided], error)

    def _tests_of(self, units: list[Unit], seconds: float) -> Mapping[str, Sequence[str]]:
        """Return the tests of each unit's file, as far as they can be found in that time."""
        if (known := self._policy.tests) is not None:
            return {u.file: [test for f in u.files for test in known.get(f, ())] for u in units}
        interrupts = self._pool.interrupts
        now = self._pool.launcher.now
        if interrupts.count or self.rejection or not self.setup.runs_tests:
            return {}
        found = Collection()
        end = now() + seconds

        def is_late() -> bool:
            return now() > end or interrupts.deadline.is_time_to(Step.STOP_NAMING_TESTS)

        found.fill(self._pool, self.setup, whole_files(units), is_late)
        return found.tests


class Collection:
    """A consumer that keeps what collecting workers found."""

    def __init__(self) -> None:
        self.tests: dict[str, list[str]] = {}
        self.selections: dict[str, events.UnitSelected] = {}
        self.endings: dict[str, events.UnitFinished] = {}
        self._files: dict[int, str] = {}

    def fill(
        self,
        pool: Pool,
        setup: WorkerSetup,
        units: Sequence[Unit],
        until: Callable[[], bool] | None = None,
    ) -> UnitBatch:
        setup = replace(setup.assigning(task=Task.COLLECT), logs=None)
        batch = UnitBatch(pool, setup, units, Policy(pool.slots), self)
        batch.run(until)
        return batch

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit, file):
                self._files[unit] = file
            case events.UnitCollected(unit, tests):
                self.tests.setdefault(self._files[unit], []).extend(tests)
            case events.UnitSelected(unit):
                self.selections[self._files[unit]] = event
            case events.UnitFinished(file=file):
                if file not in self.endings or not self.endings[file].error:
                    self.endings[file] = event
