"""Starts and ends the pool's processes: forked from a server where that is safe, else cold."""

import os
import selectors
import subprocess
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from testrunner.execution.limits import Limits, Phase
from testrunner.execution.processes.descendants import Descendants, kill
from testrunner.execution.processes.fork_client import ForkServer, Process, ServerKey, Variables
from testrunner.execution.processes.hosts import Hosts
from testrunner.execution.processes.interpreter import Interpreter
from testrunner.execution.processes.kill_pipe import KillPipe
from testrunner.execution.processes.listener import Listener
from testrunner.execution.processes.server_cache import ServerCache
from testrunner.protocol.from_worker import Stale
from testrunner.protocol.places import WORKER_VARIABLE
from testrunner.protocol.with_server import Layer, Measuring, Warmup
from testrunner.support.notices import Notices
from testrunner.support.secrets import Secrets
from testrunner.support.system import CAN_FORK

_DETACH = "TESTRUNNER_DETACH"  # `worker/bootstrap.py` reads it.
_MOST_SERVERS = 6  # Each holds a copy of torch.


class Launcher:
    now = staticmethod(time.monotonic)

    def __init__(
        self,
        python: Interpreter,
        scratch: Path,
        fork: bool,
        limits: Limits,
        notify: Notices,
        server_cache: ServerCache | None = None,
    ) -> None:
        self.fork_troubles: list[str] = []
        # The modules that each file's worker has reported.
        self.imported: dict[str, tuple[str, ...]] = {}
        self._server_cache = server_cache
        self._servers = server_cache.take(python) if server_cache else {}
        self._descendants = Descendants(limits.grace, own=self._pids())
        self.pytest_args: tuple[str, ...] = ()  # They tell a server which plugins to import.
        self.most_servers = _MOST_SERVERS
        self.measuring: Measuring | None = None
        self.interpreter = python
        self._scratch = scratch
        self.forks = fork and CAN_FORK
        self.why_not_fork = None if fork else "forking is turned off"
        self._foreground = False
        self.limits = limits
        self.notify = notify
        self._selector = selectors.DefaultSelector()
        for server in self._servers.values():
            self._selector.register(server.connection, selectors.EVENT_READ, server)
        self._unsafe: set[ServerKey] = set()
        self._corrections_seen: Counter[tuple[Layer, ...]] = Counter()
        self._cold: list[tuple[subprocess.Popen[bytes], Process, KillPipe]] = []
        self.is_verbose = False
        self.secrets = Secrets({})  # Workers add those that the suite sets.
        self.listener = Listener(self._selector)
        self._hosts = Hosts(self.listener)
        self._adopted: list[Process] = []
        if fork and not self.forks:
            self.why_not_fork = "forking is only safe on Linux"
            self._report_fork_trouble(f"workers start cold: {self.why_not_fork}")

    def use_foreground(self) -> None:
        """From now on workers share this terminal, which only a child of ours can."""
        self._foreground = True
        self.forks = False

    def explain(self, text: str) -> None:
        """With `-v`, say what makes a run slower than it could be."""
        if self.is_verbose:
            self.notify(text)

    def release(self, file: str) -> None:
        """End the hosts of this collected file, since no more forks of it are needed."""
        self._hosts.release(file)

    def adopt(self, process: Process, kept_pid: int) -> None:
        """Follow the fork `kept_pid` in the place of the process, which is about to exit."""
        if not process.is_adopted:
            self._adopted.append(process)
        process.pid = kept_pid
        process.is_adopted = True

    def warm(self, variables: Variables, layers: tuple[Layer, ...], workers: int) -> None:
        """Start a server ahead of need, for so many workers."""
        key = (variables, layers)
        if self.forks and key not in self._unsafe and len(self._servers) < self.most_servers:
            self._server(key).expected = workers

    def start(self, process: Process, cold: bool = False) -> None:
        if process.start_by:
            process.start_by(process)
            return
        while process.layers and (process.variables, process.layers) in self._unsafe:
            process.layers = _lighter(process.layers)
        key = (process.variables, process.layers)
        if not self.forks or cold or process.must_be_cold or key in self._unsafe:
            self._start_cold(process)
        elif not self._hosts.fork(process):
            self._server(key).fork(process)

    def layers_after(self, stale: Stale, layers: tuple[Layer, ...], file: str) -> tuple[Layer, ...]:
        """What to preload instead, for a worker that found `layers` wrong for its file."""
        index = next(i for i, layer in enumerate(layers) if layer.module == stale.module)
        if layers[index].is_learned:
            self.explain(f"{file} {stale.reason}, so it imports that itself")
            return layers[:index]
        if stale.changes and not layers[index].changes:
            layer = replace(layers[index], changes=tuple(sorted(stale.changes.items())))
            corrected = (*layers[:index], layer, *layers[index + 1 :])
            self._corrections_seen[corrected] += 1
            # Seen twice, it is a conftest's doing and worth a server of its own.
            if self._corrections_seen[corrected] > 1:
                return corrected
        if file:
            self.notify(f"{file} {stale.reason}, so it runs without a preloaded {stale.module}")
        return layers[:index]

    def wait(self, seconds: float) -> None:
        """Sleep until a server has news, or for so long, and bring each Process up to date."""
        for ready, _ in self._selector.select(seconds):
            ready.data.receive()
        for key, server in list(self._servers.items()):
            waited = time.monotonic() - server.started
            limit = self.limits.of(Phase.IMPORT)
            if not server.is_ready and limit and waited > limit:
                server.failure = f"its imports took over {limit:g} s"
            if server.failure and self._servers.get(key) is server:
                self._replace(key, server)
        for process in self._hosts.poll():
            self.start(process)
        for popen, process, kill_pipe in self._cold:
            if popen.poll() is not None:
                kill_pipe.release()
                if not process.is_adopted:
                    process.exit_code = popen.returncode
        self._cold = [cold for cold in self._cold if cold[0].returncode is None]
        for process in self._adopted:
            process.exit_code = _exit_code_of(process.pid or 0)
        self._adopted = [process for process in self._adopted if process.exit_code is None]
        own = {*(cold[0].pid for cold in self._cold), *(p.pid or 0 for p in self._adopted)}
        self._descendants.reap(self._pids() | own)

    def signal(self, process: Process, number: int) -> None:
        if process.pid and process.exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)

    def end(self, process: Process) -> None:
        """End the process and all that it has started."""
        self._descendants.end(self._descendants.of_worker(process))

    def kill(self, process: Process) -> None:
        kill(self._descendants.of_worker(process))

    def close(self) -> None:
        self._hosts.close()
        self.listener.close()
        spared: set[int] = set()
        if self._server_cache:
            idle = {key: s for key, s in self._servers.items() if s.is_idle and not s.failure}
            self._server_cache.keep(idle)
            spared = self._pids()
            self._servers = {k: s for k, s in self._servers.items() if k not in idle}
            spared -= self._pids()
        for server in self._servers.values():
            server.connection.close()
        for server in self._servers.values():
            server.close()
        self._selector.close()
        self._descendants.end_all(spared)

    def is_outdated(self) -> bool:
        return any(server.is_outdated() for server in self._servers.values())

    def _pids(self) -> set[int]:
        return {server.popen.pid for server in self._servers.values() if server.popen}

    def _report_fork_trouble(self, text: str) -> None:
        self.fork_troubles.append(text)
        self.notify(text)

    def _server(self, key: ServerKey) -> ForkServer:
        server = self._servers.pop(key, None)
        if server is None:
            idle = list(filter(self._is_idle, self._servers))
            if len(self._servers) >= self.most_servers and idle:
                self._retire(idle[0])
            server = ForkServer.start(self.interpreter, key[0], self._scratch / "servers.log")
            server.send(Warmup(key[1], self.pytest_args, self.measuring, bool(self._server_cache)))
            self._selector.register(server.connection, selectors.EVENT_READ, server)
        self._servers[key] = server  # Most recently used last.
        return server

    def _is_idle(self, key: ServerKey) -> bool:
        hosts = self._hosts.descended_from(key)
        return self._servers[key].is_idle and all(host.server.is_idle for host in hosts)

    def _retire(self, key: ServerKey) -> list[Process]:
        for host in self._hosts.descended_from(key):
            host.is_spent = True
        server = self._servers.pop(key)
        self._selector.unregister(server.connection)
        return server.close()

    def _replace(self, key: ServerKey, server: ForkServer) -> None:
        if server.is_ready:
            self._report_fork_trouble(
                "a fork server died, and the workers forked from it; starting another"
            )
        else:
            self._unsafe.add(key)
            consequence = "workers start cold"
            if key[1]:
                last = key[1][-1]
                lost = (
                    f"what {last.dependencies_of[0]} imports"
                    if last.dependencies_of
                    else last.module
                )
                consequence = f"{lost} is not preloaded"
            self._report_fork_trouble(
                f"{consequence}, since the fork server cannot be used: {server.failure}"
            )
        for process in self._retire(key):
            # A server that dies at every fork must not be started for ever.
            self.start(process, cold=server.is_ready)

    def _start_cold(self, process: Process) -> None:
        own = {**dict(process.variables), WORKER_VARIABLE: process.workplace}
        if hasattr(os, "setpgid") and not (self._foreground or process.wrapper):
            own[_DETACH] = "1"
        with open(process.log, "ab") as log:
            popen = subprocess.Popen(
                [*process.wrapper, *self.interpreter.command("session.main", process.workplace)],
                cwd=self.interpreter.cwd,
                env=self.interpreter.starting_environment(own),
                stdin=None if self._foreground else subprocess.DEVNULL,
                stdout=None if self._foreground else log,
                stderr=None if self._foreground else log,
                start_new_session=bool(process.wrapper) and not self._foreground,
            )
        process.pid = popen.pid
        self._cold.append((popen, process, KillPipe(None if self._foreground else popen.pid)))


def _exit_code_of(kept_pid: int) -> int | None:
    try:
        ended, status = os.waitpid(kept_pid, os.WNOHANG)
    except ChildProcessError:
        # Either its parent has yet to exit, or the system has given it to another process.
        return None if psutil.pid_exists(kept_pid) else 0
    return os.waitstatus_to_exitcode(status) if ended else None


def _lighter(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
    """The next thing to try when a server with these layers is unsafe."""
    *rest, last = layers
    return (*rest, replace(last, dependencies_of=())) if last.dependencies_of else tuple(rest)
