"""The variables, signals and files through which the controller and its processes talk."""

import os
import signal
from dataclasses import dataclass
from enum import Enum
from hashlib import sha256
from os import close, lseek, write
from os import open as open_descriptor

from testrunner.model import LONGEST_UNIT

# Inherited by all that a worker starts, which tells whose a stray process is.
WORKER_VARIABLE = "TESTRUNNER_WORKER"
# The runner, pytest and PyTorch's `run_tests` set variables that begin so. No library reads them.
INCIDENTAL_VARIABLES = (WORKER_VARIABLE, "PYTEST_", "NO_COLOR")

# Precedes the answer to a query, among whatever else the process prints.
ANSWER = "testrunner answers: "

# Asks a worker for its stacks. Tests use SIGUSR1 and SIGUSR2, but hardly the real-time signals.
DUMP_SIGNAL: int | None = (
    signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else getattr(signal, "SIGUSR2", None)
)


class Note(str, Enum):
    """What a worker notes for `--changed`."""

    MODULE = "m"  # With the path of one that it has imported.
    LOADED = "l"  # With the path of one that some test file has imported.
    PROGRAM = "p"  # One that it has started is still running.
    ENDED_PROGRAM = "q"
    END = "e"  # Without it, the notes are not whole.


@dataclass(frozen=True)
class Workplace:
    """The private directory through which one worker and the controller talk."""

    path: str

    @property
    def assignment(self) -> str:
        return os.path.join(self.path, "assignment.json")

    @property
    def question(self) -> str:
        """In the place of an assignment: what to ask a checkout's `run_test.py`."""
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
        """Shared by the run's workers: names the unit whose steps ran last."""
        return os.path.join(os.path.dirname(self.path), "last-build")

    def worker_input(self, number: int) -> str:
        """Shared by the run's sessions: what the first hands to that of a slot."""
        return os.path.join(os.path.dirname(self.path), f"gw{number}.input")

    def worker_output(self, number: int) -> str:
        """The same, for xdist's `workeroutput` on its way back."""
        return os.path.join(os.path.dirname(self.path), f"gw{number}.output")

    def first_collection(self, file: str, variant: str) -> str:
        """Shared by the run's workers: the ids that the first to collect this file found."""
        digest = sha256(ascii((file, variant)).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"ids-{digest}.json")

    def usual_skip(self, reason: str) -> str:
        """Shared by the run's workers: it exists if a test has skipped so without any failure."""
        digest = sha256(ascii(reason).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"skip-{digest}")

    def vector_probe(self, question: object) -> str:
        """Shared by the run's workers: what each has found out about some vector instructions."""
        digest = sha256(ascii(question).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"vectors-{digest}")

    def group(self, name: str) -> str:
        """Shared by the run's workers: the slot that an `xdist_group` runs in."""
        digest = sha256(ascii(name).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"group-{digest}.json")

    @property
    def terminal(self) -> str:
        """Names the terminal while the worker may use it. Empty if there is none."""
        return os.path.join(self.path, "terminal")

    @property
    def generators(self) -> str:
        return os.path.join(self.path, "generators.json")

    @property
    def captures(self) -> tuple[str, str]:
        """Where pytest holds the running test's stdout and stderr."""
        return os.path.join(self.path, "stdout"), os.path.join(self.path, "stderr")


@dataclass(frozen=True)
class Address:
    """Where the controller waits for a process that is going to serve as a host."""

    name: str = ""  # Of an abstract socket, on Linux.
    port: int = 0  # On the loopback interface, elsewhere.
    token: str = ""  # It tells the controller which of its processes has connected.


@dataclass(frozen=True)
class Cursor:
    """A file whose length counts the pieces of a unit that workers have taken."""

    path: str
    digest: int | None = None  # Of the pieces, for a worker that joins another.
    longest: float = LONGEST_UNIT  # After so many seconds, a worker leaves the rest to a new one.

    def advance(self, pieces: int = 1) -> int:
        """The number of the first. An append is atomic, so no two takers get the same."""
        descriptor = open_descriptor(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            write(descriptor, b"." * pieces)
            return lseek(descriptor, 0, os.SEEK_CUR) - pieces
        finally:
            close(descriptor)
