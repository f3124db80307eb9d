"""The base class for work that is given to the pool together, and handles its workers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import Work, WorkQueue
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.protocol.from_worker import Message

Spawn = Callable[[WorkerSetup, Work], Worker]


class Batch(ABC):
    """The pool calls these methods from its loop, so none of them may wait for anything."""

    needs_slots = True

    def __init__(self, setup: WorkerSetup, queue: WorkQueue) -> None:
        self.setup = setup
        self.queue = queue
        self.running: dict[Worker, Work] = {}
        self.is_stopping = False
        self.rejection: str | None = None  # A worker has found the command line wrong.

    @property
    def may_start(self) -> bool:
        return not self.is_stopping

    @property
    def is_done(self) -> bool:
        return not self.running if self.is_stopping else self.queue.is_done

    @property
    def max_sleep(self) -> float:
        """The seconds for which the pool may sleep, if no server wakes it."""
        return math.inf

    def on_turn(self) -> None:  # noqa: B027
        """Called at every turn, before any work is started."""

    def find_more(self) -> bool:
        """Called when nothing in the queue can start. Returns whether it has added to that."""
        return False

    def start(self, work: Work, spawn: Spawn) -> Worker:
        return spawn(self.setup, work)

    @abstractmethod
    def handle_messages(self, worker: Worker, messages: Iterable[Message]) -> None:
        """Called for each worker at every turn of the loop, even if there are no messages."""

    @abstractmethod
    def worker_ended(self, worker: Worker) -> list[Work]:
        """Called once the worker has ended. Returns the work that it leaves to others."""

    def stop(self, reason: str) -> None:
        """Let the running tests finish, and start no more."""
        self.is_stopping = True
        for worker in self.running:
            worker.request_stop()

    def cancel(self, reason: str, at_once: bool = False) -> None:
        self.stop(reason)
        for worker in self.running:
            worker.interrupt(at_once)
