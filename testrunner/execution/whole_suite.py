"""One worker that is given the whole selection, as plain pytest is, and runs no test."""

from collections.abc import Iterable, Sequence

from testrunner.events import UnitSelected
from testrunner.execution.batch import Batch
from testrunner.execution.endings import PYTEST_USAGE, usage_error
from testrunner.execution.pool import Pool
from testrunner.execution.queue import LocalQueue, Work
from testrunner.execution.supervision import Worker
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model import Choice, Unit
from testrunner.protocol import from_worker
from testrunner.protocol.from_worker import Message
from testrunner.protocol.to_worker import Task


class WholeSuite(Batch):
    def __init__(self, pool: Pool, setup: WorkerSetup, task: Task, targets: Sequence[str]) -> None:
        setup = setup.with_arguments(*targets).assigning(task=task, is_bare=True, named=None)
        super().__init__(setup, LocalQueue([Work(Unit("pytest"))]))
        self.tests: list[str] = []  # In pytest's order.
        self.broken: set[str] = set()  # The files and directories that it could not collect.
        self.choices: tuple[Choice, ...] = ()
        self.are_ordered = False
        self.exit_code: int | None = None
        pool.run(self)
        pool.raise_if_cut_off(self)

    def hear(self, worker: Worker, messages: Iterable[Message]) -> None:
        for message in messages:
            match message:
                case from_worker.Collected(tests, _, are_ordered):
                    self.tests += tests
                    self.are_ordered |= are_ordered
                case UnitSelected(choices=choices):
                    self.choices = choices
                case from_worker.Finished(result):
                    self.broken.add(result.id.partition("::")[0])
                case from_worker.Problem():
                    self.broken.add("")
                case from_worker.Ended(exit_code):
                    self.exit_code = exit_code

    def settle(self, worker: Worker) -> list[Work]:
        if self.exit_code == PYTEST_USAGE:
            self.rejection = usage_error(worker)
        return []
