"""The controller's end of one fork server, or of one host."""

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testrunner.execution.processes.interpreter import Interpreter
from testrunner.protocol import with_server
from testrunner.protocol.from_worker import Message
from testrunner.protocol.with_server import ForkRequest, Layer, Order, Reply, Warmup, WorkerKept
from testrunner.support.codec import from_line, to_line
from testrunner.support.source.ownership import is_project_file

Variables = tuple[tuple[str, str], ...]
# A server is only good for workers that need the same environment and imports.
ServerKey = tuple[Variables, tuple[Layer, ...]]


@dataclass(eq=False)
class Process:
    """A worker process, from the moment that it is asked for."""

    workplace: str
    log: str
    variables: Variables
    layers: tuple[Layer, ...]
    public_log: str = ""  # Where the report has a copy of its log, if it belongs to one.
    must_be_cold: bool = False
    wrapper: tuple[str, ...] = ()
    file: str = ""
    # Set if a plain suite's session provides the process.
    start_by: Callable[["Process"], None] | None = None
    collection: Hashable = None  # Equal for two processes that collect one file alike.
    takes_host: bool = False  # A host that has the same `collection` may fork it.
    may_host: bool = False

    pid: int | None = None
    exit_code: int | None = None
    forked: bool = False
    lost_its_server: bool = False
    as_host: "ForkServer | None" = None  # Set once it, or a copy of it, takes orders.

    host: str = ""  # The name of the session that has been asked for it.
    is_in_place: bool = False  # It is that session's own process.
    stayed: WorkerKept | None = None  # Its work is over, and it has not exited.
    is_adopted: bool = False  # A fork of it has taken its place, and is now the controller's child.
    is_withdrawn: bool = False
    refusal: tuple[Message, ...] = ()  # What a session has said instead of collecting.


class ForkServer:
    def __init__(
        self, connection: socket.socket, popen: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.connection = connection
        self.popen = popen
        self.started = time.monotonic()
        self._started_on_wall_clock = time.time()
        self._files: tuple[str, ...] = ()
        self.is_ready = False
        self.expected = 0
        self.failure: str | None = None
        self._received = b""
        self._processes: dict[str, Process] = {}
        self._declined: list[tuple[Process, str]] = []

    @classmethod
    def start(cls, interpreter: Interpreter, variables: Variables, log: Path) -> "ForkServer":
        """Start a server, which imports pytest and then waits for a `Warmup`."""
        ours, theirs = socket.socketpair()
        with theirs, open(log, "ab") as output:
            popen = subprocess.Popen(
                interpreter.command("process.server", str(theirs.fileno())),
                cwd=interpreter.cwd,
                env=interpreter.starting_environment(dict(variables)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return cls(ours, popen)

    @property
    def is_idle(self) -> bool:
        return not self._processes

    def is_outdated(self) -> bool:
        """Whether it has imported anything that has changed since, or has died."""
        self.drain()
        try:
            return bool(self.failure) or any(
                os.stat(f).st_ctime > self._started_on_wall_clock for f in self._files
            )
        except OSError:
            return True

    def has_imported_from(self, root: str) -> bool:
        return any(is_project_file(file, root) for file in self._files)

    def fork(self, process: Process) -> None:
        """Returns at once: the request waits in the socket while the server is importing."""
        self._processes[process.workplace] = process
        self.send(ForkRequest(process.workplace, process.log, self.expected))

    def take_declined(self) -> list[tuple[Process, str]]:
        declined, self._declined = self._declined, []
        return declined

    def drain(self) -> None:
        """Receive all that the server has sent so far."""
        while not self.failure and select.select([self.connection], [], [], 0)[0]:
            self.receive()

    def receive(self) -> None:
        try:
            data = self.connection.recv(65536)
        except OSError:
            data = b""
        if not data:
            self.failure = self.failure or "it died"
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            match reply := from_line(line, Reply):
                case with_server.Ready(files):
                    self.is_ready = True
                    self._files = files
                case with_server.Forked(workplace, pid, is_in_place):
                    process = self._processes[workplace]
                    process.pid = pid
                    process.is_in_place = is_in_place
                    process.forked = not is_in_place
                case with_server.Exited(workplace, exit_code):
                    process = self._processes.pop(workplace)
                    if not process.is_adopted:
                        process.exit_code = exit_code
                case WorkerKept(workplace):
                    process = self._processes.pop(workplace)
                    process.stayed = reply
                    process.exit_code = 0
                case with_server.Refused(reason):
                    self.failure = reason
                case with_server.Declined(workplace, reason):
                    self._declined.append((self._processes.pop(workplace), reason))

    def close(self) -> list[Process]:
        """End the server and its workers. Returns the processes that it had not started."""
        self.connection.close()
        if self.popen:
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(1 if self.is_ready else 0)
            self.popen.kill()
            self.popen.wait()
        for process in self._processes.values():
            if process.pid is not None and process.exit_code is None and not process.is_adopted:
                process.exit_code = -signal.SIGKILL
                process.lost_its_server = True
        return [process for process in self._processes.values() if process.pid is None]

    def send(self, message: Warmup | Order) -> None:
        # If the server is gone, `receive` finds out.
        with suppress(OSError):
            self.connection.sendall(to_line(message))
