"""Whether this process can be forked without changing what its children do."""

import ctypes
import os
import re
import sys
import threading
import time
import warnings
from contextlib import suppress

_DEVICE_MODULES = ("torch.cuda", "torch.xpu", "torch.mps", "torch.mtia")
_OPENMP_LIBRARY = re.compile(r"/\S*lib(?:gomp|omp|iomp5)[^/\s]*\.so\S*")
_OMP_PAUSE_HARD = 2


def obstacle() -> str | None:
    """The reason not to fork, after doing what can be done about it."""
    if "torch.testing._internal.common_utils" in sys.modules:
        return "a plugin imports PyTorch's common_utils, which reads each file's arguments"
    _stop_openmp_threads()
    if device := _device_lost_by_fork():
        return f"an import initialised {device}, which does not survive a fork"
    others = [t.name for t in threading.enumerate() if t is not threading.current_thread()]
    if others or not _becomes_single_threaded():
        return f"an import left a thread running ({', '.join(others) or 'native code'})"
    return None


def _stop_openmp_threads() -> None:
    """A child forked from a live OpenMP pool hangs in its first parallel region."""
    if _thread_count() == 1:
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
            for number, name in enumerate(_DEVICE_MODULES, 1):
                if getattr(sys.modules.get(name), "_is_in_bad_fork", bool)():
                    os._exit(number)
        finally:
            os._exit(0)
    number = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return _DEVICE_MODULES[number - 1] if number > 0 else None


def _becomes_single_threaded() -> bool:
    # A thread that was told to stop stays listed for a moment.
    for _ in range(50):
        if _thread_count() == 1:
            return True
        time.sleep(0.005)
    return False


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))
