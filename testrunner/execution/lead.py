"""The lead session in the pool. It surveys a plain suite, and then waits beside the workers."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from testrunner.events import Notice
from testrunner.execution.batch import Batch, Spawn
from testrunner.execution.endings import PYTEST_INTERRUPTED, PYTEST_USAGE, usage_error
from testrunner.execution.pool import Pool
from testrunner.execution.queue import LocalQueue, Work
from testrunner.execution.supervision import Worker
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model import Unit
from testrunner.protocol import from_worker, with_lead
from testrunner.protocol.from_worker import Message
from testrunner.protocol.to_worker import Task
from testrunner.protocol.with_lead import Conclude, Leading, Order, Search
from testrunner.support.codec import to_line
from testrunner.support.log_text import tail

_ATTEMPTS = 3
_MOST_SUMMARY = 4 * 2**20


class Lead(Batch):
    needs_slots = False

    def __init__(self, pool: Pool, setup: WorkerSetup, search: Search, leading: Leading | None):
        """Without `leading`, the session ends with its survey."""
        setup = setup.assigning(task=Task.LEAD, search=search, leading=leading)
        super().__init__(setup, LocalQueue([Work(Unit(file=""))]))
        self.configured: with_lead.Configured | None = None
        self.found: with_lead.Surveyed | None = None  # None if the suite is too broken to look at.
        self.seated: with_lead.Seated | None = None
        self.ended: from_worker.Ended | None = None
        self.summary = self.log = self._obstacle = ""
        self.trouble = ""  # If it was lost, or has ended before its time.
        self._pool, self._leading = pool, leading
        self._attempts_left = _ATTEMPTS
        self._summary_offset: int | None = None
        self.has_host = self._has_problem = self._has_begun = False
        if leading:
            Path(leading.desk.orders).write_bytes(b"")

    def survey(self) -> None:
        self._pool.run(self, until=lambda: self.seated is not None)
        self._pool.raise_if_cut_off(self)

    def order(self, order: Order) -> None:
        if self._leading and not self.is_done:
            with open(self._leading.desk.orders, "ab") as file:
                file.write(to_line(order))

    def conclude(self, order: Conclude) -> None:
        self.order(order)
        self._pool.run(self)

    def start(self, work: Work, spawn: Spawn) -> Worker:
        self.ended = self._summary_offset = None
        worker = super().start(work, spawn)
        self.log = worker.process.log
        return worker

    def hear(self, worker: Worker, messages: Iterable[Message]) -> None:
        self.has_host = bool(worker.process.parked)
        for message in messages:
            match message:
                case with_lead.Configured():
                    self.configured = message
                case with_lead.Surveyed():
                    self.found = message
                case with_lead.Seated():
                    self.seated = self.seated or message
                case with_lead.Concluding(offset):
                    self._summary_offset = offset
                case with_lead.Listening():
                    self._has_begun = True
                case from_worker.Rejected(text):
                    self.rejection = text
                case from_worker.Problem():
                    self._has_problem = True
                case from_worker.Ended():
                    self.ended = message
                case Notice(text):
                    self._pool.launcher.notify(text)

    def settle(self, worker: Worker) -> list[Work]:
        """One that was killed is replaced, or this shard would plan and end unlike the others."""
        exit_code = self.ended.exit_code if self.ended else None
        if self._summary_offset is not None:
            self.summary = tail(self.log, self._summary_offset, _MOST_SUMMARY)
        if self.rejection or self.is_stopping:
            return []
        self._attempts_left -= 1
        has_died = exit_code is None and not worker.timed_out
        is_lost = exit_code is None or (exit_code == PYTEST_INTERRUPTED and not self.found)
        if is_lost and not worker.timed_out and self._attempts_left > 0:
            self._prepare_replacement()
            return [self.running[worker]]
        if self._leading and not self.seated and (self._has_begun or has_died):
            self._obstacle = usage_error(worker) or _last_words(worker)
            self._leading = self.found = None
            self.setup = self.setup.assigning(leading=None)
            return [self.running[worker]]
        if exit_code == PYTEST_USAGE and not (self._has_problem or self.seated):
            self.rejection = usage_error(worker) or worker.output()
            if self._obstacle not in self.rejection:
                self.rejection += f"\nThe lead session did not start: {self._obstacle}"
        elif self.seated and (exit_code is None or self._summary_offset is None):
            how = worker.ending if exit_code is None else f"ended early, with exit code {exit_code}"
            self.trouble = f"it {how}\n\n{worker.output()}".strip()
        elif self._obstacle and self.found:
            self._pool.launcher.notify(
                f"the suite does not start as under xdist ({self._obstacle}), so each file is a "
                "pytest run of its own, and plugins see only that; --no-lead ends this note"
            )
        return []

    def _prepare_replacement(self) -> None:
        """It reads all orders from the start."""
        if self._leading and self.seated:
            leading = replace(self._leading, seeds=self.seated.seeds, is_replacement=True)
            self.setup = self.setup.with_arguments(*self.seated.pinned).assigning(leading=leading)


def _last_words(worker: Worker) -> str:
    lines = (line for line in reversed(worker.output().splitlines()) if line[:1] not in "=!")
    return next(lines, str(worker.ending)).removeprefix("INTERNALERROR> ")
