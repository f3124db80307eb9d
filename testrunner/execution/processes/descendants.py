"""Finding and ending the processes that a run started, and no others."""

import ctypes
import os
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from testrunner.execution.processes.fork_client import Process
from testrunner.protocol.places import WORKER_VARIABLE

_PR_SET_CHILD_SUBREAPER = 36
_LAST_GRACE = 1.0


class Descendants:
    def __init__(self, grace: float, own: Collection[int] = ()) -> None:
        """`own` are children that an earlier run has left to this one."""
        self._grace = grace
        self._self = psutil.Process()
        # These belong to a program that calls `main`, or are jobs of a shell that has exec'd us.
        self._foreign = {p for p in self._self.children(recursive=True) if p.pid not in own}
        self._kill_deadlines: dict[psutil.Process, float] = {}
        _adopt_orphans(True)

    def of_worker(self, worker: Process) -> set[psutil.Process]:
        """The worker, if alive, and all that it started, even what it has lost track of."""
        found: set[psutil.Process] = set()
        pid = worker.pid
        if pid is None:
            return found
        if worker.exit_code is None:
            with suppress(psutil.Error):
                found.add(psutil.Process(pid))
        # Where orphans are not adopted, the worker's process group is what is left to know them by.
        suspects = self._self.children() if sys.platform == "linux" else psutil.process_iter()
        ours = (p for p in suspects if p not in self._foreign)
        return _with_children(found.union(p for p in ours if _belongs(p, pid, worker.workplace)))

    def end(self, processes: Iterable[psutil.Process]) -> None:
        """Send TERM now. `reap` sends KILL once the grace is over."""
        for process in set(processes).difference(self._kill_deadlines):
            self._kill_deadlines[process] = time.monotonic() + self._grace
            with suppress(psutil.Error):
                process.terminate()

    def reap(self, waited_for: Collection[int]) -> None:
        """Kill the overdue, and collect dead orphans: our children, but for those `waited_for`."""
        now = time.monotonic()
        if overdue := [
            process for process, deadline in self._kill_deadlines.items() if deadline <= now
        ]:
            kill(overdue)
            for process in overdue:
                del self._kill_deadlines[process]
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    for child in set(self._self.children()) - self._foreign:
                        if child.pid not in waited_for:
                            os.waitpid(child.pid, os.WNOHANG)

    def end_all(self, spared: Collection[int] = ()) -> None:
        deadline = time.monotonic() + min(self._grace, _LAST_GRACE)
        while (alive := self._alive(spared)) and time.monotonic() < deadline + _LAST_GRACE:
            if time.monotonic() < deadline:
                self.end(alive)
            else:
                kill(alive)
            time.sleep(0.01)
        self.reap(spared)
        _adopt_orphans(False)

    def _alive(self, spared: Collection[int]) -> list[psutil.Process]:
        foreign = _with_children(self._foreign)
        ours = {*self._self.children(recursive=True), *self._kill_deadlines} - foreign
        return [process for process in ours if process.pid not in spared and _is_running(process)]


def _adopt_orphans(is_on: bool) -> None:
    """Have orphans become our children instead of init's, so that none escapes."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, is_on, 0, 0, 0)


def kill(processes: Iterable[psutil.Process]) -> None:
    for process in _with_children(processes):
        with suppress(psutil.Error):
            process.kill()


def _with_children(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    tree = set(processes)
    for process in list(tree):
        with suppress(psutil.Error):
            tree.update(process.children(recursive=True))
    return tree


def _belongs(process: psutil.Process, worker: int, token: str) -> bool:
    with suppress(OSError, psutil.Error):
        # A wrapper such as `mpiexec` leads a session, and gives each rank a group of its own.
        is_other = process.pid != worker and hasattr(os, "getpgid")
        if is_other and worker in (os.getpgid(process.pid), os.getsid(process.pid)):
            return True
        return sys.platform == "linux" and process.environ().get(WORKER_VARIABLE) == token
    return False


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
