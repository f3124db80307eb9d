"""The survey in the pool: pytest lists the files of a plain suite."""

from collections.abc import Iterable

from testrunner.execution.batch import Batch
from testrunner.execution.ledger import PYTEST_INTERRUPTED, PYTEST_USAGE, usage_error
from testrunner.execution.queue import LocalQueue, Work
from testrunner.execution.supervision import Worker
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model import Unit
from testrunner.protocol import Configured, Ended, Message, Outside, Problem, Search, Surveyed, Task

_ATTEMPTS = 3


class Survey(Batch):
    def __init__(self, setup: WorkerSetup, search: Search) -> None:
        setup = setup.assigning(task=Task.SURVEY, search=search)
        super().__init__(setup, LocalQueue([Work(Unit(file=""))]))
        self.configured: Configured | None = None
        self.found: Surveyed | None = None  # None if the suite is too broken to look at.
        self.around: tuple[str, ...] = ()  # The test files in its surroundings.
        self._looks_around = bool(search.surroundings)
        self._attempts_left = _ATTEMPTS
        self._exit_code: int | None = None
        self._has_problem = False

    def hear(self, worker: Worker, messages: Iterable[Message]) -> None:
        for message in messages:
            match message:
                case Configured():
                    self.configured = message
                case Surveyed():
                    self.found = message
                case Outside(files):
                    self.around = files
                case Problem():
                    self._has_problem = True
                case Ended(exit_code):
                    self._exit_code = exit_code

    def settle(self, worker: Worker) -> list[Work]:
        """A survey that was killed is repeated, or this shard would plan unlike the others."""
        exit_code, self._exit_code = self._exit_code, None
        is_excusable = self._has_problem or (self.found and self._looks_around)
        if exit_code == PYTEST_USAGE and not is_excusable:
            self.rejection = usage_error(worker) or worker.output()
        self._attempts_left -= 1
        was_killed = exit_code in (None, PYTEST_INTERRUPTED) and not (
            self.found or worker.timed_out
        )
        return [self.running[worker]] if was_killed and self._attempts_left else []
