"""Runs units on a number of workers, and says all that happens as events."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.leases import Lease
from testrunner.execution.ledger import Ledger, Rules, Work
from testrunner.execution.monitor import Monitor
from testrunner.execution.second_looks import SecondLooks
from testrunner.execution.supervision import Worker
from testrunner.execution.workers import Workers
from testrunner.model import WHOLE, Result, Unit
from testrunner.protocol import Noticed, Task
from testrunner.wording import counted

_STILL_RUNNING_EVERY = 60.0
_LOOK_AHEAD = 8  # Units that may pass one which waits for memory or devices.
_WAITING_NOTICE = 5.0
# After an early stop, time spent on naming the tests of the files that were not reached.
_NAMING_SECONDS = 3.0


@dataclass(frozen=True)
class Policy:
    jobs: int
    keep_going: bool = True
    max_failures: int = 0
    rules: Rules = field(default_factory=Rules)
    monitor: Monitor = field(default_factory=Monitor)
    # Retries the failures so far, beside so many workers, and returns how many are excused.
    excuse: Callable[[int], int] = lambda busy: 0
    helps_imports: bool = False  # A file that cannot be imported alone is tried with the others.


@dataclass
class _Running:
    worker: Worker
    ledger: Ledger
    reminders: int = 0


class Scheduler:
    def __init__(
        self, workers: Workers, policy: Policy, interrupts: Interrupts, emit: events.Consumer
    ) -> None:
        self.selected = 0
        self.rejection: str | None = None
        self._workers = workers
        self._policy = policy
        self._interrupts = interrupts
        self._emit = emit
        self._collect_only = workers.template.task is Task.COLLECT
        self._numbers = itertools.count(1)
        self._shared: deque[Work] = deque()
        self._alone: deque[Work] = deque()
        self._running: list[_Running] = []
        self._failures = 0
        self._has_error = False
        self._is_stopping = self._is_halted = False
        self._interrupts_seen = 0
        self._is_draining = False  # A failure waits to be retried with nothing beside it.
        self._unmatched: dict[str, str] = {}  # Ids that any one variant of their file may have.

    @property
    def has_failed(self) -> bool:
        return bool(self._failures) or self._has_error or self._is_stopping

    def run(self, units: Sequence[Unit], until: Callable[[], bool] = bool) -> None:
        """Start units in the order given, the serial ones last. `until` cuts the run short."""
        self._second_looks = SecondLooks(units, self._workers.files, self._policy.helps_imports)
        for unit in units:
            self._queue_of(unit).append(Work(unit))
            if unit.select and unit.launch.variant:
                self._unmatched[unit.file] = unit.select[0]
        self._workers.warm(work.unit for work in (*self._shared, *self._alone))
        self._start_what_fits()
        last_busy = time.monotonic()
        while self._running or (not self._is_stopping and (self._shared or self._alone)):
            self._workers.launcher.wait()
            self._heed_interrupts()
            self._policy.monitor.sample([running.worker for running in self._running], self._emit)
            last_busy = time.monotonic() if self._running else last_busy
            if time.monotonic() - last_busy > _WAITING_NOTICE:
                self._workers.launcher.notify("waiting for a device that another runner has leased")
            done = [running for running in list(self._running) if self._advance(running)]
            if until() and not self._is_stopping:
                self._cancel("it has what it needs", at_once=True)
            self._start_what_fits()
            for running in done:
                running.worker.close()
        for file, inner in self._unmatched.items() if not self.has_failed else ():
            self.rejection = f"no test matches {file}::{inner}"
        self._abandon_the_rest()
        self._retry()

    def _queue_of(self, unit: Unit) -> deque[Work]:
        return self._alone if unit.serial and not self._collect_only else self._shared

    def _start_what_fits(self) -> None:
        while not self._is_stopping and len(self._running) < self._policy.jobs:
            is_alone = any(running.ledger.unit.serial for running in self._running)
            queue = self._shared if self._shared or self._running else self._alone
            if (is_alone and not self._collect_only) or self._is_draining:
                return
            if not self._start_one_of(queue):
                return

    def _start_one_of(self, queue: deque[Work]) -> bool:
        beside, refused = [running.worker for running in self._running], set()
        for index, work in enumerate(itertools.islice(queue, _LOOK_AHEAD)):
            unit = work.unit
            if unit.devices in refused or not self._policy.monitor.has_room(unit.file, beside):
                continue
            if lease := self._workers.lease(unit):
                del queue[index]
                self._start(work, lease)
                return True
            refused.add(unit.devices)
        return False

    def _start(self, work: Work, lease: Lease) -> None:
        work = self._second_looks.ready(work)
        unit, limit = work.unit, 0 if work.check else self._policy.max_failures
        workers = self._workers.without_reset() if work.check else self._workers
        worker = workers.start(
            unit,
            lease,
            defer_serial=self._policy.jobs > 1 and not unit.serial and not self._collect_only,
            max_failures=limit and limit - self._failures,
        )
        ledger = self._ledger(work, lambda result: self._policy.monitor.cause(result, worker))
        self._running.append(_Running(worker, ledger))
        self._emit(
            events.UnitStarted(
                unit=ledger.number,
                file=unit.file,
                seed=self._workers.seed_of(unit),
                serial=unit.serial,
                log=worker.process.log,
                isolation=unit.isolation,
                part=unit.part,
                is_follow_up=work.is_owed or bool(work.import_error),
                has_imports=bool(unit.imports),
                variant=unit.launch.variant,
                devices=lease.ids,
            )
        )

    def _ledger(self, work: Work, cause: Callable[[Result], str] = lambda _: "") -> Ledger:
        number = next(self._numbers)
        return Ledger(number, work, self._emit, self._collect_only, self._policy.rules, cause)

    def _advance(self, running: _Running) -> bool:
        """Take in a worker's news. Returns whether it is done."""
        worker, ledger = running.worker, running.ledger
        counted_failures = ledger.failures
        for message in worker.poll():
            if isinstance(message, Noticed):
                self._workers.launcher.notify(message.text)
            else:
                ledger.take(message)
        self._interrupts.debugger_has_terminal = worker.debugged and not worker.is_done
        self._count_failures(ledger.failures - counted_failures)
        if not worker.is_done:
            self._remind(running)
            return False

        if worker.debugged and ledger.is_unfinished:
            self._stop("the debugger was quit")
        counted_failures = ledger.failures
        memory_death = self._policy.monitor.memory_death(worker)
        if ledger.halted and ledger.halted.is_failure and not self._collect_only:
            self._is_halted = True
            self._stop(f"pytest.exit was called: {ledger.halted.reason}")
        more = [] if self._is_stopping else self._second_looks.after(ledger)
        for work in ledger.close(worker, self._is_stopping, memory_death, more):
            queue = self._queue_of(work.unit)
            queue.append(work) if work.check else queue.appendleft(work)
        self._second_looks.note(ledger)
        worker.lease.release()
        self._running.remove(running)
        may_stop = not self._policy.keep_going or bool(self._policy.max_failures)
        is_due = self._is_draining or bool(memory_death and may_stop)
        self._is_draining = is_due and bool(self._running)
        self._count_failures(ledger.failures - counted_failures + ledger.has_error, is_due)
        self.selected += ledger.selected
        if ledger.selected:
            self._unmatched.pop(ledger.unit.file, None)
        self._has_error |= ledger.has_error
        if ledger.rejection:
            self.rejection = self.rejection or ledger.rejection
            self._cancel("the command line is wrong", at_once=False)
        elif self.has_failed and not (self._policy.keep_going or self._file_goes_on()):
            self._retry()
            if self.has_failed:
                self._stop("a file failed; --keep-going runs the rest")
        return True

    def _retry(self) -> None:
        if not self.rejection and not self._is_halted:
            self._failures -= self._policy.excuse(len(self._running))
            self._heed_interrupts()

    def _file_goes_on(self) -> bool:
        """Whether a failed file is being finished by a new worker."""
        waiting = (
            work for queue in (self._shared, self._alone) for work in itertools.islice(queue, 1)
        )
        return (
            self._is_draining
            or any(work.follows_failure for work in waiting)
            or any(running.ledger.follows_failure for running in self._running)
        )

    def _count_failures(self, new: int, is_due: bool = False) -> None:
        self._failures += new
        if self._is_draining:
            return
        if (
            (new or is_due)
            and 0 < self._policy.max_failures <= self._failures
            and not self._is_stopping
        ):
            self._retry()
        if 0 < self._policy.max_failures <= self._failures:
            self._stop(f"{counted(self._failures, 'failure')}, and that is the limit")

    def _remind(self, running: _Running) -> None:
        seconds, limit = running.worker.seconds_in_phase, running.worker.limit
        every = min(_STILL_RUNNING_EVERY, limit * 0.6) if limit else _STILL_RUNNING_EVERY
        due = int(seconds // every)
        if due > running.reminders and not running.worker.debugged:
            subject = running.ledger.running or running.ledger.unit.file
            is_quiet = time.monotonic() - running.worker.usage.active_at > every / 2
            self._emit(
                events.StillRunning(running.ledger.number, subject, round(seconds, 1), is_quiet)
            )
        running.reminders = due

    def _heed_interrupts(self) -> None:
        if self._interrupts.count > self._interrupts_seen:
            self._interrupts_seen = self._interrupts.count
            self._cancel(f"got {self._interrupts.last}", at_once=self._interrupts_seen > 1)

    def _stop(self, reason: str) -> None:
        """Let the running tests finish, and start no more."""
        if not self._is_stopping:
            self._is_stopping = True
            self._emit(events.RunStopping(reason))
            for running in self._running:
                running.worker.request_stop()

    def _cancel(self, reason: str, at_once: bool) -> None:
        self._stop(reason)
        for running in self._running:
            running.worker.interrupt(at_once)

    def _abandon_the_rest(self) -> None:
        rest = [*self._shared, *self._alone]
        names = self._name_tests([work.unit for work in rest if not work.is_owed])
        for work in rest:
            found = () if work.is_owed else names.get(work.unit.file, ())
            self._ledger(work).abandon(list(filter(work.unit.takes, found)))

    def _name_tests(self, units: list[Unit]) -> dict[str, list[str]]:
        if not units or self._collect_only or self._interrupts.count or self.rejection:
            return {}
        deadline = time.monotonic() + _NAMING_SECONDS
        found = Collection()
        workers = self._workers.for_collecting()
        scheduler = Scheduler(workers, Policy(self._policy.jobs), self._interrupts, found)
        scheduler.run(whole_files(units), until=lambda: time.monotonic() > deadline)
        return found.tests


def whole_files(units: Iterable[Unit]) -> list[Unit]:
    return list({unit.key: replace(unit, part=WHOLE) for unit in units}.values())


class Collection:
    """A consumer that keeps what collecting workers found."""

    def __init__(self) -> None:
        self.tests: dict[str, list[str]] = {}
        self.selections: dict[str, events.UnitSelected] = {}
        self.endings: dict[str, events.UnitFinished] = {}
        self._files: dict[int, str] = {}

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
