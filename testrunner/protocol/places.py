"""The variables, signals and files through which the controller and its processes talk."""

import os
import signal
from enum import Enum
from hashlib import sha256
from os import close, lseek, write
from os import open as open_descriptor

from testrunner.model.units import LONGEST_UNIT
from testrunner.support.records import frozen

# All that a worker starts inherits this variable, which tells whose a stray process is.
WORKER_VARIABLE = "TESTRUNNER_WORKER"
# The runner, pytest and PyTorch's `run_tests` set variables that begin so. No library reads them.
INCIDENTAL_VARIABLES = (WORKER_VARIABLE, "PYTEST_", "NO_COLOR")

# This precedes the answer to a query, among whatever else the process prints.
ANSWER = "testrunner answers: "

# This signal asks a worker for its stacks. Tests use SIGUSR1 and SIGUSR2, but hardly the real-time
# signals.
DUMP_SIGNAL: int | None = (
    signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else getattr(signal, "SIGUSR2", None)
)


class Note(str, Enum):
    """What a worker notes for `--changed`."""

    MODULE = "m"  # The path of a module that the worker has imported follows.
    LOADED = "l"  # The path of a module that some test file has imported follows.
    PROGRAM = "p"  # A program that the worker has started is still running.
    ENDED_PROGRAM = "q"
    END = "e"  # Notes that lack this one are incomplete.


@frozen
class Workplace:
    """The private directory through which one worker and the controller talk."""

    path: str

    @property
    def assignment(self) -> str:
        return os.path.join(self.path, "assignment.json")

    @property
    def question(self) -> str:
        """The file with what to ask a checkout's `run_test.py`. It replaces the assignment."""
        return os.path.join(self.path, "question.json")

    @property
    def answer(self) -> str:
        return os.path.join(self.path, "answer.json")

    @property
    def channel(self) -> str:
        return os.path.join(self.path, "channel.jsonl")

    @property
    def stop_request(self) -> str:
        return os.path.join(self.path, "stop")

    @property
    def last_build(self) -> str:
        """The file that names the unit whose build steps ran last."""
        return self._shared("last-build")

    def worker_input(self, number: int) -> str:
        """The file with what the first session hands to that of a slot."""
        return self._shared(f"gw{number}.input")

    def worker_output(self, number: int) -> str:
        """The file in which a slot hands xdist's `workeroutput` back."""
        return self._shared(f"gw{number}.output")

    def first_collection(self, file: str, variant: str) -> str:
        """The file with the ids that the first worker to collect this test file has found."""
        return self._shared(f"ids-{_digest((file, variant))}.json")

    def usual_skip(self, reason: str) -> str:
        """A file that exists if a test has skipped for this reason without any failure."""
        return self._shared(f"skip-{_digest(reason)}")

    def vector_probe(self, question: object) -> str:
        """The file with what each worker has found out about some vector instructions."""
        return self._shared(f"vectors-{_digest(question)}")

    def group(self, name: str) -> str:
        """The file with the slot that an `xdist_group` runs in."""
        return self._shared(f"group-{_digest(name)}.json")

    @property
    def terminal(self) -> str:
        """The file that names the terminal while the worker may use it. It is empty if none."""
        return os.path.join(self.path, "terminal")

    @property
    def generators(self) -> str:
        return os.path.join(self.path, "generators.json")

    @property
    def captures(self) -> tuple[str, str]:
        """Where pytest holds the running test's stdout and stderr."""
        return os.path.join(self.path, "stdout"), os.path.join(self.path, "stderr")

    def _shared(self, name: str) -> str:
        """The path of a file that all workers and sessions of the run share."""
        return os.path.join(os.path.dirname(self.path), name)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:32]


@frozen
class Address:
    """Where the controller waits for a process that is going to serve as a host."""

    name: str = ""  # The name of an abstract socket, on Linux.
    port: int = 0  # A port on the loopback interface, on other systems.
    token: str = ""  # It tells the controller which of its processes has connected.


@frozen
class Cursor:
    """A file whose length counts the pieces of a unit that workers have taken."""

    path: str
    digest: int | None = None  # A worker that joins another must find pieces with this digest.
    longest: float = LONGEST_UNIT  # After so many seconds, a worker leaves the rest to a new one.

    def advance(self, pieces: int = 1) -> int:
        """Takes pieces, and returns the number of the first.

        An append is atomic, so no two workers get the same piece.
        """
        descriptor = open_descriptor(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            write(descriptor, b"." * pieces)
            return lseek(descriptor, 0, os.SEEK_CUR) - pieces
        finally:
            close(descriptor)
