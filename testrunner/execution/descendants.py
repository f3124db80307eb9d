"""Finding and ending the processes that a run started, and no others."""

import ctypes
import os
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil

from testrunner.protocol import WORKER_VARIABLE

_PR_SET_CHILD_SUBREAPER = 36
_LAST_GRACE = 1.0


class Descendants:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._self = psutil.Process()
        # A shell that execs the runner leaves it the shell's background jobs as children.
        self._foreign = set(self._self.children(recursive=True))
        self._doomed: dict[psutil.Process, float] = {}
        if sys.platform == "linux":
            # Orphans then become our children instead of init's, so that none escapes.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def of_worker(self, pid: int, token: str, is_alive: bool) -> set[psutil.Process]:
        """The worker, if alive, and all that it started, even what it has lost track of."""
        found: set[psutil.Process] = set()
        with suppress(psutil.Error):
            found.update([psutil.Process(pid)] if is_alive else [])
        # Where orphans are not adopted, the worker's session is what is left to know them by.
        suspects = self._self.children() if sys.platform == "linux" else psutil.process_iter()
        found.update(p for p in suspects if p not in self._foreign and _belongs(p, pid, token))
        return _with_children(found)

    def end(self, processes: Iterable[psutil.Process]) -> None:
        """TERM now, and KILL from `tend` once the grace is over."""
        for process in set(processes).difference(self._doomed):
            self._doomed[process] = time.monotonic() + self._grace
            with suppress(psutil.Error):
                process.terminate()

    def tend(self, waited_for: Collection[int]) -> None:
        """Kill the overdue, and collect dead orphans: all children but those `waited_for`."""
        now = time.monotonic()
        if overdue := [process for process, deadline in self._doomed.items() if deadline <= now]:
            kill(overdue)
            for process in overdue:
                del self._doomed[process]
        if sys.platform == "linux":
            with suppress(ChildProcessError):
                peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
                while (dead := os.waitid(os.P_ALL, 0, peek)) and dead.si_pid not in waited_for:
                    os.waitpid(dead.si_pid, 0)

    def end_all(self) -> None:
        deadline = time.monotonic() + min(self._grace, _LAST_GRACE)
        while (alive := self._alive()) and time.monotonic() < deadline + _LAST_GRACE:
            if time.monotonic() < deadline:
                self.end(alive)
            else:
                kill(alive)
            time.sleep(0.01)
        self.tend(())

    def _alive(self) -> list[psutil.Process]:
        foreign = _with_children(self._foreign)
        ours = {*self._self.children(recursive=True), *self._doomed} - foreign
        return [process for process in ours if _is_running(process)]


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
        if process.pid != worker and hasattr(os, "getsid") and os.getsid(process.pid) == worker:
            return True
        return sys.platform == "linux" and process.environ().get(WORKER_VARIABLE) == token
    return False


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
