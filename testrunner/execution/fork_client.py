"""The controller's end of one fork server, or of one host."""

import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testrunner.execution.interpreter import Interpreter
from testrunner.protocol import with_server
from testrunner.protocol.with_server import Depth, ForkRequest, Layer, Parked, Reply, Warmup
from testrunner.support.codec import from_line, to_line
from testrunner.support.ownership import is_the_projects

Variables = tuple[tuple[str, str], ...]
# A server is only good for workers that need the same environment and imports.
ServerKey = tuple[Variables, tuple[Layer, ...]]


@dataclass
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
    slot: int = 0
    session: Hashable = None  # Equal for two that start their sessions alike,
    collection: Hashable = None  # and that collect alike.
    takes: tuple[Depth, ...] = ()  # The hosts that may fork it, the deepest first.
    pid: int | None = None
    exit_code: int | None = None
    forked: bool = False
    is_warm: bool = False  # It has modules that another process imported, besides pytest's.
    parked: tuple[Depth, ...] = ()  # The hosts that it has left.
    lost_its_server: bool = False


class ForkServer:
    def __init__(
        self, connection: socket.socket, popen: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self.connection, self.popen = connection, popen
        self.started = time.monotonic()
        self._born = time.time()
        self._files: tuple[str, ...] = ()
        self.is_ready = False
        self.expected = 0
        self.failure: str | None = None
        self.parked: Parked | None = None
        self._received = b""
        self._processes: dict[str, Process] = {}
        self._declined: list[tuple[Process, str]] = []

    @classmethod
    def start(cls, interpreter: Interpreter, variables: Variables, log: Path) -> "ForkServer":
        """It imports pytest, and then waits for `warm_up`."""
        ours, theirs = socket.socketpair()
        with theirs, open(log, "ab") as output:
            popen = subprocess.Popen(
                interpreter.command("server", str(theirs.fileno())),
                cwd=interpreter.cwd,
                env=interpreter.starting_environment(dict(variables)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return cls(ours, popen)

    def warm_up(self, warmup: Warmup) -> None:
        self._send(warmup)

    @property
    def is_idle(self) -> bool:
        return not self._processes

    def is_outdated(self) -> bool:
        """Whether it has imported anything that has changed since, or has died."""
        while not self.failure and select.select([self.connection], [], [], 0)[0]:
            self.receive()
        try:
            return bool(self.failure) or any(os.stat(f).st_ctime > self._born for f in self._files)
        except OSError:
            return True

    def has_imported_from(self, root: str) -> bool:
        return any(is_the_projects(file, root) for file in self._files)

    def fork(self, process: Process) -> None:
        """Returns at once: the request waits in the socket while the server is importing."""
        self._processes[process.workplace] = process
        self._send(ForkRequest(process.workplace, process.log, self.expected))

    def take_declined(self) -> list[tuple[Process, str]]:
        declined, self._declined = self._declined, []
        return declined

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
                    self.is_ready, self._files = True, files
                case with_server.Forked(workplace, pid):
                    self._processes[workplace].pid = pid
                    self._processes[workplace].forked = True
                case with_server.Exited(workplace, exit_code):
                    self._processes.pop(workplace).exit_code = exit_code
                case with_server.Refused(reason):
                    self.failure = reason
                case Parked():
                    self.parked = reply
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
            if process.pid is not None:
                process.exit_code, process.lost_its_server = -signal.SIGKILL, True
        return [process for process in self._processes.values() if process.pid is None]

    def _send(self, message: Warmup | ForkRequest) -> None:
        # If the server is gone, `receive` finds out.
        with suppress(OSError):
            self.connection.sendall(to_line(message))
