"""Whether this process can be forked without changing what its children do."""

import ctypes
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Container
from contextlib import suppress

from testrunner.state.owners import file_of, namespace_of
from testrunner.state.threads import other_threads
from testrunner.support.source.ownership import is_the_projects
from testrunner.worker.process import descriptors
from testrunner.worker.process.children import wait_for_own_fork

# Not MPS: only Linux forks, and there torch calls it broken as soon as it has been asked about.
_DEVICE_MODULES = ("torch.cuda", "torch.xpu", "torch.mtia")
_OPENMP_LIBRARY = re.compile(r"/\S*lib(?:gomp|omp|iomp5)[^/\s]*\.so\S*")
_OMP_PAUSE_HARD = 2


class LostDevice(str):
    """An obstacle that any file on this device would meet."""


def _lost(device: str) -> LostDevice:
    return LostDevice(f"{device} is initialised, which does not survive a fork")


def obstacle() -> str | None:
    """The reason not to fork, after doing what can be done about it."""
    if has_read_arguments():
        return "a plugin imports PyTorch's common_utils, which reads each file's arguments"
    _stop_openmp_threads()
    if device := _device_lost_by_fork():
        return f"an import initialised {device}, which does not survive a fork"
    if threads := _other_threads():
        return f"an import left a thread running ({threads})"
    return None


def has_read_arguments() -> bool:
    """PyTorch's `common_utils` does that as it is imported, until 2.8. Later `run_tests` does."""
    harness = sys.modules.get("torch.testing._internal.common_utils")
    return harness is not None and not hasattr(harness, "parse_cmd_line_args")


def has_started_device() -> bool:
    return any(getattr(sys.modules.get(name), "_initialized", False) for name in _DEVICE_MODULES)


def obstacle_in_worker() -> str | None:
    """The threads and processes that a fork would lack. It also has to ask `broken_device`."""
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    # Only their parent may wait for them.
    if names := [child.name for child in list(children) if child.exitcode is None]:
        return f"its set-up started processes ({', '.join(names)})"
    if _is_alone():
        return None
    _stop_openmp_threads()
    if device := _device_lost_by_fork():
        return _lost(device)
    threads = _other_threads()
    return threads and f"a thread is running ({threads})"


def obstacle_in_session(known: Container[descriptors.Identity | None]) -> str | None:
    """Also what is open, besides the `known` files: a fork's use of it would outlast the fork."""
    if name := next(descriptors.unshareable(known), None):
        return f"{name} is open"
    return obstacle_in_worker()


def is_pid_kept(root: str) -> bool:
    """Whether a module of the project has this process's id, which no fork has."""
    modules = (m for m in list(sys.modules.values()) if is_the_projects(file_of(m) or "", root))
    values = (value for module in modules for value in namespace_of(module).values())
    return os.getpid() in (value for value in values if type(value) is int)


def broken_device() -> str | None:
    """Call in a forked child."""
    number = _broken_device_number()
    return _lost(_DEVICE_MODULES[number - 1]) if number else None


def _broken_device_number() -> int:
    asks = (getattr(sys.modules.get(name), "_is_in_bad_fork", bool) for name in _DEVICE_MODULES)
    return next((number for number, is_broken in enumerate(asks, 1) if is_broken()), 0)


def _other_threads() -> str | None:
    names = ", ".join(thread.name for thread in other_threads())
    return names or (None if _becomes_single_threaded() else "native code")


def _stop_openmp_threads() -> None:
    """A child forked from a live OpenMP pool hangs in its first parallel region."""
    if _is_alone():
        return
    with open("/proc/self/maps", errors="replace") as maps:
        libraries = set(_OPENMP_LIBRARY.findall(maps.read()))
    for library in libraries:
        with suppress(OSError, AttributeError):
            ctypes.CDLL(library).omp_pause_resource_all(_OMP_PAUSE_HARD)


def _device_lost_by_fork() -> str | None:
    """Ask a throwaway child. This fork also makes OpenBLAS stop its threads, as it does for any."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        try:
            os._exit(_broken_device_number())
        finally:
            os._exit(0)
    number = wait_for_own_fork(pid) or 0
    return _DEVICE_MODULES[number - 1] if number > 0 else None


def _becomes_single_threaded() -> bool:
    # A thread that was told to stop stays listed for a moment.
    for _ in range(50):
        if _is_alone():
            return True
        time.sleep(0.005)
    return False


def _is_alone() -> bool:
    """Native threads count too."""
    return not other_threads() and len(os.listdir("/proc/self/task")) <= threading.active_count()
