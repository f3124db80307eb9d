"""How a worker process ends: with its parent, on Ctrl-C, and through its exit handlers."""

import atexit
import ctypes
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from os import _exit
from signal import SIG_DFL, SIG_IGN, SIGINT, signal
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from testrunner.support.system import SIGKILL
from testrunner.worker.process.forking import flush

if sys.platform != "win32":
    from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

_finalize: Any = weakref.finalize
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def temporary_directories() -> set[str]:
    """Return the paths of the `TemporaryDirectory` objects that this process will remove."""
    owners = (details.weakref() for details in list(_finalize._registry.values()))
    return {owner.name for owner in owners if type(owner) is TemporaryDirectory}


def die_with_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)


def outlive_parent() -> None:
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, 0, 0, 0, 0)


@contextmanager
def without_interrupts() -> Iterator[None]:
    """Ignore Ctrl-C while waiting. It is for the running test, and an order to end follows."""
    previous = signal(SIGINT, SIG_IGN)
    try:
        yield
    finally:
        signal(SIGINT, SIG_DFL if previous is None else previous)


def peak_memory() -> int:
    """Return the peak in bytes of this process or of its largest child.

    The controller also samples their sum.
    """
    if sys.platform == "win32":
        return 0
    peak = max(getrusage(who).ru_maxrss for who in (RUSAGE_SELF, RUSAGE_CHILDREN))
    return peak if sys.platform == "darwin" else peak * 1024


class ExitHandlers:
    """Keeps the exit handlers that a fork registers apart from those of its parent."""

    def __init__(self) -> None:
        self._newest_finalizer = next(_finalize._index_iter)
        self._before_exit: Callable[[], object] | None = None
        atexit.register(self._exit)  # Handlers run newest first, so the parent's never do.

    def run_newer(self, before_exit: Callable[[], object]) -> NoReturn:
        """Join threads and run the fork's own handlers, as an interpreter would. Then exit."""
        self._before_exit = before_exit
        threading._shutdown()  # type: ignore[attr-defined]
        if multiprocessing := sys.modules.get("multiprocessing.util"):
            multiprocessing._exit_function()
        atexit._run_exitfuncs()
        self._exit()
        _exit(0)

    def adopt_older(self) -> None:
        atexit.unregister(self._exit)

    def _exit(self) -> None:
        # Finalizers are registered oldest first. Each temporary directory has one.
        for finalizer in takewhile(self._is_newer, reversed(list(_finalize._registry))):
            with suppress(Exception):
                if finalizer.atexit:
                    finalizer()
        if self._before_exit:  # It is unset in a child that a test has forked.
            self._before_exit()
            flush()
            _exit(0)

    def _is_newer(self, finalizer: Any) -> bool:
        details = _finalize._registry.get(finalizer)
        return details is None or bool(details.index > self._newest_finalizer)
