"""Notices when a trial reads a file of the project that has changed since the run began."""

import os
import sys
from contextlib import suppress
from os import fsdecode, stat
from os.path import abspath
from stat import S_ISREG
from time import time
from typing import Any

from testrunner.support.source.ownership import is_project_file
from testrunner.worker.probing import sqlite_access

# Tools keep their caches in these directories.
_OF_TOOLS = {".hypothesis", ".testrunner"}
# pytest reads these at each start. The rest of its cache is what tests and plugins keep.
_PYTESTS_OWN = tuple(
    os.path.join(os.sep, "v", "cache", name) for name in ("nodeids", "lastfailed", "stepwise")
)
# Files are stamped by a clock that lags by up to a tick.
_TICK = 0.01


class ChangedFiles:
    def __init__(self, root: str, since: float, others: tuple[str, ...]) -> None:
        """`others` are directories of the runner's, which may lie in the project."""
        self.first = ""  # The first changed file that was read, relative to the root.
        self._root = os.path.join(root, "")
        self._others = tuple(os.path.join(other, "") for other in others)
        self._since = since
        self._until = time() - _TICK
        self._has_changed: dict[str, bool] = {}
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            self._opened(arguments[0], arguments[2])
        elif event == sqlite_access.CONNECT:
            with suppress(OSError, TypeError, ValueError):
                self._connected(sqlite_access.file_of(arguments[0]))

    def _connected(self, database: str) -> None:
        if not database:
            return
        self._opened(database, os.O_RDWR)
        # New rows may still be in the write-ahead log. A mere reader leaves an empty one.
        log = f"{database}-wal"
        if stat(log).st_size:
            self._opened(log, os.O_RDWR)

    def _opened(self, given: Any, flags: int) -> None:
        try:
            path = _source_of(abspath(fsdecode(given)), flags)
            if not self._is_projects(path):
                return
            # Only the first look counts: what this process writes itself is the same in any trial.
            if path not in self._has_changed:
                self._has_changed[path] = False
                status = stat(path)
                is_new = self._since < max(status.st_ctime, status.st_mtime) < self._until
                self._has_changed[path] = is_new and S_ISREG(status.st_mode)
        except (OSError, TypeError, ValueError):
            return
        if flags & os.O_TRUNC:
            self._has_changed[path] = False
        elif self._has_changed[path] and not flags & os.O_WRONLY:
            self.first = self.first or path.removeprefix(self._root)

    def _is_projects(self, path: str) -> bool:
        return (
            is_project_file(path, self._root)
            and not path.startswith(self._others)
            and not path.endswith(_PYTESTS_OWN)
            and _OF_TOOLS.isdisjoint(path[len(self._root) :].split(os.sep))
        )


def _source_of(path: str, flags: int) -> str:
    """Map bytecode to its source file, since to read a module's bytecode is to read the module."""
    directory, is_cache, name = path.rpartition(f"{os.sep}__pycache__{os.sep}")
    if not is_cache:
        return path
    is_written = flags & (os.O_WRONLY | os.O_RDWR)
    return "" if is_written else os.path.join(directory, f"{name.partition('.')[0]}.py")
