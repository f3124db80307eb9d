"""Checks whether this process can be forked without changing what its children do."""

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
from testrunner.support.source.ownership import is_project_file
from testrunner.worker.process import descriptors
from testrunner.worker.process.children import wait_for_own_fork

# MPS is left out: only Linux forks, and there torch calls it broken once it has been asked about.
_DEVICE_MODULES = ("torch.cuda", "torch.xpu", "torch.mtia")
_OPENMP_LIBRARY = re.compile(r"/\S*lib(?:gomp|omp|iomp5)[^/\s]*\.so\S*")
_OMP_PAUSE_HARD = 2


class LostDevice(str):
    """An obstacle that any file on this device would meet."""


def _lost(device: str) -> LostDevice:
    return LostDevice(f"{device} is initialised, which does not survive a fork")


def obstacle() -> str | None:
    """Return why a fork server must not fork, if so. OpenMP's threads are stopped first."""
    if has_read_arguments():
        return "a plugin imports PyTorch's common_utils, which reads each file's arguments"
    _stop_openmp_threads()
    if device := _device_lost_by_fork():
        return f"an import initialised {device}, which does not survive a fork"
    if threads := _other_threads():
        return f"an import left a thread running ({threads})"
    return None


def has_read_arguments() -> bool:
    """Whether PyTorch's `common_utils` has read `sys.argv`.

    Until 2.8 it does that as it is imported. Later versions leave it to `run_tests`.
    """
    harness = sys.modules.get("torch.testing._internal.common_utils")
    return harness is not None and not hasattr(harness, "parse_cmd_line_args")


def has_started_device() -> bool:
    return any(getattr(sys.modules.get(name), "_initialized", False) for name in _DEVICE_MODULES)


def obstacle_in_worker() -> str | None:
    """Return why a worker must not fork, if so: a fork would lack a thread, process or device.

    The fork itself must still call `broken_device`.
    """
    children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
    # Only their parent may wait for them.
    if names := [child.name for child in list(children) if child.exitcode is None]:
        return f"its set-up started processes ({', '.join(names)})"
    if _is_alone():
        return None
    _stop_openmp_threads()
    if device := _device_lost_by_fork():
        return _lost(device)
    if threads := _other_threads():
        return f"a thread is running ({threads})"
    return None


def obstacle_in_session(known: Container[descriptors.Identity | None]) -> str | None:
    """Return why a session must not fork, if so.

    Open files count too, except the `known` ones: a fork's use of them would outlast the fork.
    """
    if name := next(descriptors.unshareable(known), None):
        return f"{name} is open"
    return obstacle_in_worker()


def is_pid_kept(root: str) -> bool:
    """Whether a module of the project has stored this process's id, which differs in a fork."""
    modules = (m for m in list(sys.modules.values()) if is_project_file(file_of(m) or "", root))
    values = (value for module in modules for value in namespace_of(module).values())
    return os.getpid() in (value for value in values if type(value) is int)


def broken_device() -> str | None:
    """Return the obstacle if forking has broken a device. Call this in the forked child."""
    number = _broken_device_number()
    return _lost(_DEVICE_MODULES[number - 1]) if number else None


def _broken_device_number() -> int:
    """Return the broken device's place in `_DEVICE_MODULES`, from 1, or 0 if none is broken."""
    for number, name in enumerate(_DEVICE_MODULES, 1):
        is_in_bad_fork = getattr(sys.modules.get(name), "_is_in_bad_fork", None)
        if is_in_bad_fork is not None and is_in_bad_fork():
            return number
    return 0


def _other_threads() -> str | None:
    if names := ", ".join(thread.name for thread in other_threads()):
        return names
    return None if _becomes_single_threaded() else "native code"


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
    """Whether no other thread is running, counting those of native code."""
    return not other_threads() and len(os.listdir("/proc/self/task")) <= threading.active_count()
