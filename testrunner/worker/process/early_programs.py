"""Tells whether the project has started a program while its session started.

Libraries and plugins run `ldconfig` or `git` then, and those use none of the project's modules. So
each program is put down to the code that is running as it ends. No test meets the handler for that.
"""

import os
import signal
from pathlib import Path
from types import FrameType

from testrunner.support.source.ownership import is_project_file

_HAS_SIGNAL = hasattr(signal, "SIGCHLD")
_RUNNER = os.path.join(Path(__file__).parents[2], "")
_ASK_THE_SYSTEM = ("platform", "ctypes.util")  # These run only programs such as `uname`.


class EarlyPrograms:
    def __init__(self) -> None:
        self._has_seen_the_projects = False

    def watch(self) -> None:
        if _HAS_SIGNAL and signal.getsignal(signal.SIGCHLD) == signal.SIG_DFL:
            signal.signal(signal.SIGCHLD, self._on_end)
            signal.siginterrupt(signal.SIGCHLD, False)

    def stop(self) -> None:
        if self._is_watching():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._has_seen_the_projects = False

    def are_all_libraries(self) -> bool:
        """If something has replaced the handler, a program may have been missed."""
        return self._is_watching() and not self._has_seen_the_projects

    def _is_watching(self) -> bool:
        return _HAS_SIGNAL and signal.getsignal(signal.SIGCHLD) == self._on_end

    def _on_end(self, _: int, frame: FrameType | None) -> None:
        self._has_seen_the_projects |= _is_for_the_project(frame)


def _is_for_the_project(frame: FrameType | None) -> bool:
    """Whether the project has called the running code, other than by importing a library."""
    while frame and frame.f_back:  # The outermost frame is the script that starts a worker.
        code = frame.f_code
        if is_project_file(code.co_filename, os.sep) and not code.co_filename.startswith(_RUNNER):
            return True
        is_import = code.co_name == "<module>" and os.path.isabs(code.co_filename)
        if is_import or frame.f_globals.get("__name__") in _ASK_THE_SYSTEM:
            return False
        frame = frame.f_back
    return False
