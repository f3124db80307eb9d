"""Units in the pool: all that happens to them as events, and when to stop early."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
from testrunner.model import Unit, whole_files
from testrunner.protocol.from_worker import Finished, Halted, Message
from testrunner.protocol.to_worker import Task
from testrunner.selection import LeftOut
from testrunner.support.wording import counted

# After an early stop, time spent on naming the tests of the files that were not reached.
_NAMING_SECONDS = 3.0
_LONG = 3.0


@dataclass(frozen=True)
class Policy:
    jobs: int
    keep_going: bool = True
    max_failures: int = 0
    rules: Rules = field(default_factory=Rules)
    excuse: Callable[[], int] = int  # Judges the failures so far, and says how many are excused.
    # The same for those whose files have ended, while others run; and whether there are any.
    excuse_early: Callable[[], int] = int
    has_ripe: Callable[[], bool] = bool
    # Whether trials can be forked from the session as it was before the last file, but not later.
    judges_at_once: Callable[[], bool] = bool
    unwanted: frozenset[str] = frozenset()  # Files that are known to have no test of the run.
    tests: Mapping[str, Sequence[str]] | None = None  # By file, if a session has named them all.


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
        idle = [unit for unit in units if unit.file in policy.unwanted]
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
        self._files_going_on = 0  # In a new worker, after a failure.
        self._has_file_failed = self._is_judging = self._is_judging_early = self._is_halted = False
        self._failed_files: set[str] = set()
        self._is_excused_stop = False  # The suite has ended the run, with the code 0.
        self.is_hidden_from_the_end = False  # Of a session, whose hooks would have seen it.
        # Ids that any one variant of their file may have.
        self._unmatched = {u.file: u.select[0] for u in units if u.select and u.launch.variant}
        pool.warm(setup, units)
        for unit, number in zip(idle, self._numbers, strict=False):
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
        """For further workers."""
        if self.is_stopping or self._is_judging or self._needs_verdicts():
            return 0
        return self._policy.jobs - self._wants_verdict() - len(self.running)

    @property
    def _failures(self) -> int:
        """That count towards a stop."""
        return self._unexcused

    def run(self, until: Callable[[], bool] = bool) -> None:
        """`until` cuts it short."""
        while True:
            self._pool.run(self, lambda: bool(self._chore() or until()))
            if not (chore := self._chore()):
                break
            chore()
        if not self.is_done:
            self.cancel("it has what it needs", at_once=True)
            self._pool.run(self)
        for file, inner in self._unmatched.items() if not self.has_failed else ():
            self.rejection = f"no test matches {file}::{inner}"
        self._abandon(self.queue.withdraw())
        self._judge()

    def _chore(self) -> Callable[[], object] | None:
        """What is due, and has to turn the pool's loop itself."""
        if self._needs_verdicts():
            return self._stop_unless_excused
        return self._judge_early if self._may_judge() else None

    def find_more(self) -> bool:
        """An idle worker joins a long unit."""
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
        work = self._checks.ready(work)
        unit, limit = work.unit, 0 if work.check else self._policy.max_failures
        is_first_hand = self.setup.template.task is Task.RUN and not work.check
        setup = (self.setup.without_reset() if work.check else self.setup).assigning(
            defer_serial=self._policy.jobs > 1 and not unit.serial and self.setup.runs_tests,
            defer_groups=self._pool.slots > 1 and is_first_hand and unit.slot is None,
            max_failures=limit and max(1, limit - self._failures),
        )
        worker = spawn(replace(setup, relays=setup.relays and is_first_hand), work)
        ledger = self._ledgers[worker] = self._ledger(work)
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
                files=unit.imports * unit.is_joint,
            )
        )
        ledger.explain = lambda result: self._pool.monitor.explained(result, worker)
        return worker

    def hear(self, worker: Worker, messages: Iterable[Message]) -> None:
        ledger = self._ledgers[worker]
        before, finished = len(ledger.failed), 0
        for message in messages:
            if isinstance(message, events.Notice):
                self._pool.launcher.notify(message.text)
            else:
                ledger.take(message)
                finished += isinstance(message, Finished)
        if ledger.division:
            ledger.division.note_progress(finished, self._pool.launcher.now())
        self._unexcused += len(ledger.failed) - before
        if len(ledger.failed) > before and self._is_at_limit(self._failures):
            # Its place is needed for the verdict. If that excuses it, a new worker goes on.
            ledger.expect_early_end()
            worker.request_stop()
        if reminder := worker.reminder():
            subject = ledger.running or ledger.unit.file
            self._emit(events.StillRunning(ledger.number, subject, *reminder))

    def settle(self, worker: Worker) -> list[Work]:
        ledger = self._ledgers.pop(worker)
        if worker.debugged and ledger.is_unfinished:
            self.stop("the debugger was quit")
        if ledger.halted and self.setup.runs_tests:
            self._halt(ledger.halted, is_shared=bool(worker.process.start_by))
        self.is_hidden_from_the_end |= ledger.is_hidden_from_the_end
        before, is_cut = len(ledger.failed), self.is_stopping or worker.interrupted
        more = ledger.leave_division(is_cut)
        if ledger.division and ledger.division.handed_by and worker.age > _LONG:
            self._pool.launcher.explain(
                f"{ledger.unit.file} runs whole in one worker, since {ledger.division.handed_by} "
                "leaves something for later tests"
            )
        more += [] if is_cut else self._checks.after(ledger)
        rest = ledger.close(worker, is_cut, self._pool.monitor.memory_death(worker), more)
        self._checks.note(ledger)
        self._unexcused += len(ledger.failed) - before + ledger.has_error
        self._files_going_on += sum(w.follows_failure for w in rest) - ledger.work.follows_failure
        is_shared = ledger.division and ledger.division.members
        self._has_file_failed = bool(self._failures) and not (self._files_going_on or is_shared)
        self._note_ending(ledger, has_sequel=bool(rest))
        self.selected += ledger.selected
        if ledger.selected:
            self._unmatched.pop(ledger.unit.file, None)
        if ledger.rejection:
            self.rejection = self.rejection or ledger.rejection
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
            self._is_excused_stop = not (halted.is_failure or self.is_stopping)
            cause = (
                "a hook has stopped the session" if halted.is_by_hook else "pytest.exit was called"
            )
            self.stop(f"{cause}: {halted.reason}")

    def _note_ending(self, ledger: Ledger, has_sequel: bool) -> None:
        file = ledger.unit.file
        self._failed_files.update([file] * bool(ledger.failed))
        is_going_on = has_sequel or any(other.unit.file == file for other in self._ledgers.values())
        if not is_going_on and file not in self._failed_files:
            self._pool.launcher.release(file)

    def _may_judge(self) -> bool:
        """A verdict is one trial after another, so it is best begun while others have work."""
        is_held = self.is_stopping or self._is_halted or any(w.is_alone for w in self.running)
        has_company = self._policy.jobs > 1 and (self.running or not self.queue.is_dry)
        return bool(has_company) and not is_held and self._policy.has_ripe()

    def _wants_verdict(self) -> bool:
        return self._is_judging_early or self._may_judge()

    def _judge_early(self) -> None:
        self._is_judging_early = True
        excused = self._policy.excuse_early()
        self._is_judging_early = False
        self._unexcused -= excused

    def _is_at_limit(self, failures: int) -> bool:
        return 0 < self._policy.max_failures <= failures

    def _needs_verdicts(self) -> bool:
        """Whether no further worker may start until its failures have been judged."""
        is_urgent = not self._policy.keep_going or self._policy.judges_at_once()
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
            excused = self._policy.excuse()
            self._is_judging = False
            self._unexcused, standing = self._unexcused - excused, standing - excused
        if self._pool.interrupts.count:
            self.stop(self._pool.interrupts.reason)
        return standing

    def _ledger(self, work: Work) -> Ledger:
        collect_only = not self.setup.runs_tests
        return Ledger(next(self._numbers), work, self._emit, collect_only, self._policy.rules)

    def _abandon(
        self, rest: list[Work], error: str | None = None, seconds: float = _NAMING_SECONDS
    ) -> None:
        """`seconds` are for naming their tests."""
        unnamed = [work.unit for work in rest if not work.is_owed]
        found = self._tests_of(unnamed, seconds) if unnamed and seconds else {}
        for work in (work for work in rest if not work.is_extra):
            unit, avoided = work.unit, set(work.unit.avoided)
            names = () if work.is_owed else found.get(unit.file, ())
            own = filter(unit.takes, unit.tests or names) if names else ()
            self._ledger(work).abandon([test for test in own if test not in avoided], error)

    def _tests_of(self, units: list[Unit], seconds: float) -> Mapping[str, Sequence[str]]:
        """By the file of each unit, as far as they can be found in that time."""
        if (known := self._policy.tests) is not None:
            return {u.file: [test for f in u.files for test in known.get(f, ())] for u in units}
        interrupts, now = self._pool.interrupts, self._pool.launcher.now
        if interrupts.count or self.rejection or not self.setup.runs_tests:
            return {}
        found, end = Collection(), now() + seconds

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
        until: Callable[[], bool] = bool,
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
