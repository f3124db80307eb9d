"""The only loop that starts and watches workers.

Whoever waits for some work turns this loop, and so keeps all other work going as well. While a
verdict waits for its probes, the run's own workers are still timed, measured and heard.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from testrunner.errors import UsageError
from testrunner.execution.batch import Batch
from testrunner.execution.deadline import Step
from testrunner.execution.leases import Lease, Leases
from testrunner.execution.monitor import Monitor
from testrunner.execution.processes.interrupts import Interrupts
from testrunner.execution.processes.launcher import Launcher
from testrunner.execution.processes.terminal_loan import Terminal
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.units import Unit

_TICK = 0.025
_WAITING_NOTICE = 5.0


@dataclass(eq=False)
class Pool:
    launcher: Launcher
    slots: int
    interrupts: Interrupts
    monitor: Monitor
    _leases: Leases | None = None

    def __post_init__(self) -> None:
        self._batches: list[Batch] = []
        self._running: dict[Worker, Batch] = {}
        self._lacks_device = False
        self.terminal = Terminal(self.interrupts)

    @property
    def free_slots(self) -> int:
        return self.slots - len(self._working)

    @property
    def is_busy(self) -> bool:
        return bool(self._working)

    @property
    def is_idle(self) -> bool:
        """Whether all batches are done, except for the sessions, which wait for orders."""
        return all(batch.is_done for batch in self._batches if batch.needs_slots)

    @property
    def _working(self) -> list[Worker]:
        return [worker for worker, batch in self._running.items() if batch.needs_slots]

    @contextmanager
    def watched_by(self, monitor: Monitor) -> Iterator[None]:
        """Use a run's monitor, which knows the files' earlier peaks and reports its samples."""
        usual = self.monitor
        self.monitor = monitor
        try:
            yield
        finally:
            self.monitor = usual

    def warm(self, setup: WorkerSetup, units: Iterable[Unit]) -> None:
        """Start the fork servers ahead of need."""
        if self._leases and len(self._leases.ids) > 1 and setup.runs_tests:
            return  # A server is for one set of devices, which is not known yet.
        without_session = (unit for unit in units if not setup.sessions_of(unit))
        needs = Counter((setup.variables(unit), setup.layers_of(unit)) for unit in without_session)
        for (variables, layers), count in needs.items():
            self.launcher.warm(variables, layers, count)

    def run(self, batch: Batch, until: Callable[[], bool] | None = None) -> None:
        """If `until` holds before the batch is done, the batch stays in the pool and goes on."""
        if batch not in self._batches:
            self._batches.append(batch)
        self.turn_until(lambda: batch.is_done or (until is not None and until()))

    def raise_if_cut_off(self, batch: Batch) -> None:
        """Raise if an interrupt or a usage error has left the batch incomplete."""
        if self.interrupts.count:
            raise KeyboardInterrupt
        if batch.rejection is not None:
            raise UsageError(batch.rejection)

    def wait_for_room(self, setup: WorkerSetup, unit: Unit) -> None:
        """Turn the loop until none of this pool's workers is in the unit's way."""
        self.turn_until(lambda: self.has_room(setup, unit) or not self._working)

    def has_room(self, setup: WorkerSetup, unit: Unit) -> bool:
        if lease := self._admit(setup, unit):
            lease.release()
        return bool(lease)

    def turn_until(self, is_enough: Callable[[], bool]) -> None:
        ended: list[Worker] = []
        last_busy = self.launcher.now()
        while True:
            self._batches = [batch for batch in self._batches if not batch.is_done]
            self._lacks_device = False
            if self.interrupts.on_pool_turn:
                self.interrupts.on_pool_turn()
            self.interrupts.check_the_time()
            for batch in self._batches:
                if count := self.interrupts.count:
                    batch.cancel(self.interrupts.reason, at_once=count > 1)
                elif batch.needs_slots and batch.setup.runs_tests:
                    self._keep_deadline(batch)
                batch.on_turn()
                while batch.may_start and (self.start_one_of(batch) or batch.find_more()):
                    pass
            # Closing takes a while, so it comes after the next workers have been started.
            for worker in ended:
                worker.close()
            if is_enough():
                return
            self.launcher.wait(min([_TICK, *(batch.max_sleep for batch in self._batches)]))
            now = self.launcher.now()
            if self._working or not self._lacks_device:
                last_busy = now
            if now - last_busy > _WAITING_NOTICE:
                self.launcher.notify("waiting for a device that another runner has leased")
            self.monitor.sample(self._working, now)
            ended = [worker for worker in list(self._running) if self._poll(worker)]
            self.terminal.update(self._working)

    def _keep_deadline(self, batch: Batch) -> None:
        deadline = self.interrupts.deadline
        if deadline.is_time_to(Step.INTERRUPT_WORKERS):
            deadline.has_cut = True
            batch.cancel(deadline.reason, at_once=deadline.is_time_to(Step.KILL_WORKERS))

    def start_one_of(self, batch: Batch) -> bool:
        lease = None
        refused: set[tuple[int, bool]] = set()

        def accepts(work: Work) -> bool:
            nonlocal lease
            lease = self._admit(batch.setup, work.unit, refused) if batch.needs_slots else Lease()
            return lease is not None

        work = batch.queue.take(accepts)
        if work and lease:
            worker = batch.start(work, partial(self._spawn, lease))
            batch.running[worker] = work
            self._running[worker] = batch
        if refused:
            self._lacks_device = True
        return work is not None

    def _admit(
        self, setup: WorkerSetup, unit: Unit, refused: set[tuple[int, bool]] | None = None
    ) -> Lease | None:
        """Return a lease if the unit can start now.

        `refused` remembers the needs for which there is no lease, since asking is slow.
        """
        working = self._working
        is_alone = (unit.serial and setup.runs_tests) or any(w.is_alone for w in working)
        if working and (is_alone or not self.free_slots or unit.slot in self._taken_slots()):
            return None
        needs = (unit.devices, unit.is_narrow)
        if needs in (refused or ()) or not self.monitor.has_room(unit.file, working):
            return None
        lease = self._leases.take(*needs) if self._leases and setup.runs_tests else Lease()
        if lease is None and refused is not None:
            refused.add(needs)
        return lease

    def _spawn(self, lease: Lease, setup: WorkerSetup, work: Work) -> Worker:
        taken = self._taken_slots()
        slot = work.unit.slot
        if slot is None:
            slot = next(n for n in itertools.count() if n not in taken)
        return Worker(self.launcher, *setup.for_worker(work, lease, slot), lease)

    def _taken_slots(self) -> set[int]:
        return {worker.assignment.placement.slot for worker in self._working}

    def _poll(self, worker: Worker) -> bool:
        """Pass the worker's messages to its batch. Returns whether the worker has ended."""
        batch = self._running[worker]
        batch.handle_messages(worker, worker.poll())
        if worker.is_done:
            rest = batch.worker_ended(worker)
            batch.queue.finish(batch.running.pop(worker), rest)
            del self._running[worker]
            worker.lease.release()
        return worker.is_done
