"""Records the files that `run_test.py` looks at. Its answer is cached while they stay the same."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path, PurePath
from types import FrameType
from typing import Any
from unittest import mock

from testrunner.protocol.with_script import fingerprint, is_output
from testrunner.support.source.ownership import is_project_file
from testrunner.worker.process.lifetime import temporary_directories

_EXTERNAL_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "socket.connect")
# No audit event tells that these have found a file to be missing. In Python 3.10, `Path.stat` does
# not look `os.stat` up anew.
_LOOKUPS = ((os, "stat"), (os, "lstat"), (os, "access"), (Path, "stat"))
# These change with every build of torch.
_TORCH = ("torch.version", "torch._C", "torch.testing._internal.common_utils")


class Inputs:
    """It adds an audit hook, which stays until the process ends."""

    def __init__(self, checkout: str, scratch: str) -> None:
        self._checkout = os.path.join(checkout, "")
        self._ignored = (scratch, "/proc/", "/sys/", "/dev/")
        self._paths: set[str] = set()
        self._has_external_input = False
        self._is_noting = True
        self._began = time.time()
        self._patches = ExitStack()
        for owner, name in _LOOKUPS:
            noting = self._noting(getattr(owner, name))
            self._patches.enter_context(mock.patch.object(owner, name, noting))
        sys.addaudithook(self._on_audit_event)

    def end(self) -> dict[str, str] | None:
        """Returns a fingerprint for each path, or None if the answer must not be cached."""
        self._is_noting = False
        self._patches.close()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and (name in _TORCH or self._is_in_checkout(name, file)):
                self._paths.add(os.path.realpath(file))
        self._paths.update(os.path.join(entry, "") for entry in sys.path if os.path.isabs(entry))
        # `torch.distributed` puts a temporary directory on `sys.path`, which the next run lacks.
        ignored = (*self._ignored, *temporary_directories())
        paths = [
            path
            for path in sorted(self._paths)
            if not path.startswith(ignored) and not any(map(is_output, PurePath(path).parts))
        ]
        files = filter(os.path.isfile, paths)
        if self._has_external_input or any(os.stat(f).st_ctime > self._began for f in files):
            return None
        return {path: fingerprint(path) for path in paths}

    def _noting(self, look_up: Callable[..., Any]) -> Callable[..., Any]:
        def noting(path: Any, *args: Any, **kwargs: Any) -> Any:
            self._note(path, "")
            return look_up(path, *args, **kwargs)

        return noting

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_noting:
            return
        if event == "open":
            self._note(arguments[0], "")
        elif event in ("os.listdir", "os.scandir"):
            self._note(arguments[0] or ".", os.sep)
        elif event in _EXTERNAL_EVENTS and not self._is_importing_library():
            self._has_external_input = True

    def _note(self, path: Any, ending: str) -> None:
        if isinstance(path, str | bytes | os.PathLike) and not self._is_importing_library():
            self._paths.add(os.path.abspath(os.fsdecode(path)) + ending)

    def _is_importing_library(self) -> bool:
        """Whether the caller is the import of a library, and not the checkout's own code.

        torch's import starts programs and writes files, on which no rule of the script depends.
        """
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        name = str(frame.f_globals.get("__name__")) if frame else "__main__"
        if frame is None or name == "__main__":
            return False
        return not self._is_in_checkout(name, frame.f_code.co_filename)

    def _is_in_checkout(self, module: str, file: str) -> bool:
        return is_project_file(file, self._checkout) and module.partition(".")[0] != "torch"
