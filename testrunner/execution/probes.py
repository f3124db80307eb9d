"""Probes in the pool: trial runs of ordered lists of tests, outside any run's accounts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.accounting.rules import Rules
from testrunner.execution.batch import Batch
from testrunner.execution.pool import Pool
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import LocalQueue, Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.results import Result
from testrunner.protocol import from_worker


@dataclass
class ProbeReport:
    end: events.UnitFinished = field(init=False)
    results: list[Result] = field(default_factory=list)
    checkpoints: list[Result] = field(default_factory=list)
    witnessed: from_worker.ChangesObserved = from_worker.ChangesObserved((), None)  # noqa: RUF009
    touched: list[from_worker.PathUsed] = field(default_factory=list)
    has_written: bool = False  # This probe or one beside it changed files, which were put back.
    ended: from_worker.Ended | None = None

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.TestFinished):
            self.results.append(event.result)
        elif isinstance(event, events.UnitFinished):
            self.end = event


def run_probes(
    pool: Pool, setup: WorkerSetup, probes: Sequence[Work], deadline: float
) -> list[ProbeReport] | None:
    """Run the probes side by side. Returns None if an interrupt or the deadline came first."""
    if pool.launcher.now() > deadline:
        return None
    batch = _Probes(setup, probes, pool.launcher.notify)
    pool.run(batch, until=lambda: pool.launcher.now() > deadline)
    if not batch.is_done:
        batch.cancel("the budget is spent")
        pool.run(batch)
    if setup.restorer and setup.restorer.put_back():
        for report in batch.reports.values():
            report.has_written = True
    return None if batch.is_stopping else list(batch.reports.values())


class _Probes(Batch):
    def __init__(
        self, setup: WorkerSetup, probes: Sequence[Work], notify: Callable[[str], None]
    ) -> None:
        super().__init__(replace(setup, relays=False), LocalQueue(probes))
        self._notify = notify
        self.reports = {work: ProbeReport() for work in probes}
        self._ledgers = {w: Ledger(0, w, self.reports[w].take, False, Rules()) for w in probes}

    def handle_messages(self, worker: Worker, messages: Iterable[from_worker.Message]) -> None:
        work = self.running[worker]
        for message in messages:
            match message:
                case from_worker.Checkpoint(result):
                    self.reports[work].checkpoints.append(result)
                case from_worker.ChangesObserved():
                    self.reports[work].witnessed = message
                case events.Notice(text) if self.setup.restorer:
                    self._notify(text)
                case from_worker.PathUsed():
                    self.reports[work].touched.append(message)
                case from_worker.Ended():
                    self.reports[work].ended = message
            self._ledgers[work].take(message)

    def worker_ended(self, worker: Worker) -> list[Work]:
        self._ledgers[self.running[worker]].close(worker, is_stopping=True)
        return []
