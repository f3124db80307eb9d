"""One worker as the controller sees it: its messages, its deadline, and ending it by force."""

import os
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import psutil

from testrunner.codec import from_line, to_json
from testrunner.execution import descendants
from testrunner.execution.fork_client import Process
from testrunner.execution.launcher import Launcher
from testrunner.execution.leases import Lease
from testrunner.execution.usage import Usage
from testrunner.log_text import worker_output
from testrunner.protocol import (
    DUMP_SIGNAL,
    Assignment,
    Checkpoint,
    Debugging,
    Ended,
    Finished,
    Message,
    Problem,
    Selected,
    Stale,
    Started,
    Workplace,
)
from testrunner.wording import process_ending

_SIGKILL = 9
_DUMP_SECONDS = 0.3
_INTERRUPT_SECONDS = 1.5  # For fixtures to be torn down after Ctrl-C.


class Phase(str, Enum):
    """The value completes "timed out ..." and "crashed ..."."""

    IMPORT = "while importing and collecting"
    TEST = "in a test"
    BETWEEN = "outside any test"
    EXIT = "at exit"


@dataclass(frozen=True)
class Limits:
    """Seconds; None is no limit."""

    test: float | None
    imports: float | None
    grace: float

    @classmethod
    def derive(cls, test: float, imports: float | None, grace: float) -> "Limits":
        """0 turns a limit off. A short test timeout must not fail a file for importing torch."""
        if imports is None:
            imports = test and max(test, 30.0)
        return cls(test or None, imports or None, grace)

    def of(self, phase: Phase) -> float | None:
        if phase is Phase.TEST:
            return self.test
        if phase is Phase.EXIT:
            return self.test and min(max(self.test, 5.0), 60.0)
        return self.imports


class Worker:
    def __init__(
        self,
        launcher: Launcher,
        process: Process,
        assignment: Assignment,
        limits: Limits,
        lease: Lease,
    ) -> None:
        self.process = process
        self.lease = lease
        self.usage = Usage()
        self.is_over_memory = False
        self.import_seconds = 0.0
        self.phase = Phase.IMPORT
        self.timed_out = False
        self.interrupted = False
        self.debugged = False
        self.is_done = False
        self.born: float | None = None
        self._since = 0.0
        self._launcher = launcher
        self.file = assignment.unit.file
        self._limits = limits
        self._probe = assignment.probe
        self._test = ""
        self._workplace = Workplace(process.workplace)
        self._log_offset = 0
        self._steps: list[tuple[float, Callable[[], None]]] = []
        self._stale: Stale | None = None
        self._partial = b""
        os.mkdir(process.workplace)
        Path(self._workplace.assignment).write_text(to_json(assignment))
        Path(process.log).write_bytes(b"")
        self._channel = open(self._workplace.channel, "w+b")  # noqa: SIM115
        launcher.start(process)

    @property
    def seconds_in_phase(self) -> float:
        return 0.0 if self.born is None else time.monotonic() - self._since

    @property
    def limit(self) -> float | None:
        if self._probe and self.phase is Phase.TEST and self._test == self._probe.victim:
            return self._probe.timeout
        return None if self.debugged else self._limits.of(self.phase)

    @property
    def was_killed_by_others(self) -> bool:
        is_ours = self.timed_out or self.interrupted or self.process.lost_its_server
        return self.process.exit_code == -_SIGKILL and not is_ours

    def measure(self) -> None:
        if self.process.pid and self.process.exit_code is None and not self.timed_out:
            self.usage.measure(self.process.pid, (self.process.log, *self._workplace.captures))

    def kill_for_memory(self) -> None:
        self.is_over_memory = True
        self._kill()

    def poll(self) -> Iterator[Message]:
        """The new messages. After them, `is_done` says whether there will be more."""
        if self.process.pid is None:
            return
        if self.born is None:
            self.born = self._since = time.monotonic()
        has_exited = self.process.exit_code is not None
        for message in self._read():
            # Whatever a test does once its time is up, it has timed out. And an import that
            # our own interrupt cut short is no fault of the file.
            if not self.timed_out and not (self.interrupted and isinstance(message, Problem)):
                self._track(message)
                yield message
        if not has_exited:
            self._enforce()
        elif self._stale and not self.interrupted:
            layers = self._launcher.layers_after(self._stale, self.process.layers, self.file)
            self.process = replace(
                self.process, layers=layers, pid=None, exit_code=None, forked=False
            )
            self._stale = self.born = None
            os.truncate(self.process.log, 0)
            self._launcher.start(self.process)
        else:
            self.is_done = True

    def request_stop(self) -> None:
        """Ask the worker to start no further test."""
        Path(self._workplace.stop_request).touch()

    def interrupt(self, at_once: bool) -> None:
        self.interrupted = True
        self.request_stop()
        if self.process.pid is None:
            # Closing the launcher ends the server that it is waiting for.
            self.is_done = True
        elif at_once:
            self._steps = [(0.0, self._kill)]
        elif not self._steps:
            self._escalate(signal.SIGINT if os.name == "posix" else None, _INTERRUPT_SECONDS)

    def output(self) -> str:
        """What the worker printed since the running test began, or else since it did."""
        return worker_output(self._workplace.captures, self.process.log, self._log_offset)

    def ending(self) -> str:
        """What became of the process."""
        if self.timed_out:
            return f"timed out after {self.limit:g} s"
        return process_ending(self.process.exit_code)

    def close(self) -> None:
        """End what the worker left running, and remove its files."""
        self._channel.close()
        self._launcher.descendants.end(self._tree())
        self.lease.release()
        shutil.rmtree(self._workplace.path, ignore_errors=True)

    def _read(self) -> Iterator[Message]:
        # Only what is there now, so that a fast worker cannot starve the others.
        size = os.fstat(self._channel.fileno()).st_size
        while self._channel.tell() < size:
            self._partial += self._channel.readline()
            if self._partial.endswith(b"\n"):
                line, self._partial = self._partial, b""
                yield from_line(line, Message)

    def _track(self, message: Message) -> None:
        match message:
            case Started(test_id, offset):
                self._test = test_id
                self._enter(Phase.TEST)
                self._log_offset = offset
            case Selected():
                self.import_seconds = round(self.seconds_in_phase, 3)
                self._enter(Phase.BETWEEN)
            case Finished() | Checkpoint():
                self._enter(Phase.BETWEEN)
            case Ended(peak_memory=peak):
                self.usage.peak = max(self.usage.peak, peak)
                self._enter(Phase.EXIT)
            case Debugging():
                self.debugged = True
            case Stale():
                self._stale = message

    def _enter(self, phase: Phase) -> None:
        self.phase, self._since = phase, time.monotonic()

    def _enforce(self) -> None:
        is_overdue = self.limit is not None and self.seconds_in_phase > self.limit
        if is_overdue and not self.timed_out and not self.interrupted:
            self.timed_out = True
            self.request_stop()
            self._escalate(DUMP_SIGNAL, _DUMP_SECONDS)
        while self._steps and self._steps[0][0] <= time.monotonic():
            self._steps.pop(0)[1]()

    def _escalate(self, first: int | None, seconds: float) -> None:
        """Send `first` to the worker; after `seconds`, TERM and in the end KILL to its tree."""
        if first and self.process.pid and self.process.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, first)
        then = time.monotonic() + seconds
        self._steps = [
            (then, lambda: self._launcher.descendants.end(self._tree())),
            (then + self._limits.grace, self._kill),
        ]

    def _kill(self) -> None:
        descendants.kill(self._tree())

    def _tree(self) -> set[psutil.Process]:
        if self.process.pid is None:
            return set()
        is_alive = self.process.exit_code is None
        return self._launcher.descendants.of_worker(
            self.process.pid, self._workplace.path, is_alive
        )
