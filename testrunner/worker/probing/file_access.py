"""Tells which paths this process opens or is about to change, by Python's audit events."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
from os import fsdecode, readlink, walk
from os.path import exists, isdir, islink, join, realpath, relpath, split
from threading import local
from typing import Any

import pytest

from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.undo import SQLITE_COMPANIONS
from testrunner.support.disk.tool_caches import is_cache
from testrunner.worker import pytest_internals as internals
from testrunner.worker.probing import sqlite_access
from testrunner.worker.process.import_hooks import after_import


class Use(Enum):
    READ = auto()
    APPEND = auto()  # Several processes can share a file in this way, such as a log.
    WRITE = auto()


Listener = Callable[[str, Use], object]

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# By event: the index of each path among its arguments, and that of its directory's descriptor.
_CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.mkdir": ((0, 2),),
    "os.rename": ((0, 2), (1, 3)),
    "os.link": ((0, 2), (1, 3)),  # The file can be written by its new name from then on.
    "os.symlink": ((1, 2),),
}
_THROUGH_LINKS = ("os.chmod", "os.truncate", "os.utime", sqlite_access.WRITE)
_OPENINGS = ("open", sqlite_access.CONNECT)
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn")
_SYSTEM = ("/dev/", "/proc/", "/sys/")


class FileAccess:
    def __init__(self, assignment: Assignment) -> None:
        self._listeners: list[Listener] = []
        self._on_program: Callable[[], None] | None = None
        own = (*assignment.tracing.own_paths, os.path.dirname(assignment.workplace.path))
        self._others = (*(join(realpath(directory), "") for directory in own), *_SYSTEM)
        self._root = realpath(assignment.rootdir)
        self._thread = local()
        sqlite_access.announce_writes()
        after_import("torch.serialization", self._wrap_writer)
        sys.addaudithook(self._audit)

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    @contextmanager
    def listening_for_programs(self, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` when a program starts, since its use of files raises no event here."""
        self._on_program = listener
        try:
            yield
        finally:
            self._on_program = None

    def _wrap_writer(self, serialization: Any) -> None:
        """`torch.save` writes from C++, which raises no event."""
        if real := getattr(serialization, "_open_zipfile_writer", None):
            serialization._open_zipfile_writer = partial(self._saving, real)

    def _saving(self, real: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        self._audit("open", (target, None, _WRITING))
        return real(target, *args, **kwargs)

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """Keep what this thread does to files from the listeners."""
        before = getattr(self._thread, "is_busy", False)
        self._thread.is_busy = True
        try:
            yield
        finally:
            self._thread.is_busy = before

    def name_of(self, path: str) -> str:
        """Name a path in the same way in every worker, leaving out a temporary directory."""
        if path.startswith(join(self._root, "")):
            return f"file {relpath(path, self._root)}"
        directory, name = split(path)
        is_temporary = any(part.startswith(("tmp", "pytest-of-")) for part in _parts(directory)[2:])
        return f"file .../{name}" if is_temporary else f"file {path}"

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PROGRAMS and self._on_program:
            with suppress(OSError):
                self._on_program()
        is_known = event in _OPENINGS or event in _CHANGES or event in _THROUGH_LINKS
        if is_known and self._listeners and not getattr(self._thread, "is_busy", False):
            with self.unseen(), suppress(OSError, TypeError, ValueError):
                for path, use in _paths(event, arguments):
                    if self._counts(path):
                        for listener in self._listeners:
                            listener(path, use)

    def _counts(self, path: str) -> bool:
        is_cached = any(map(is_cache, _parts(path.removeprefix(self._root))))
        return not (is_cached or path.startswith(self._others))


def is_pytests(path: str, config: pytest.Config) -> bool:
    """Whether pytest makes this path anew for each session, and removes it itself."""
    base = config.option.basetemp
    if not base and internals.has_made_temporary_paths(config):
        base = internals.temporary_paths(config).getbasetemp()
    is_numbered = any(part.startswith("pytest-of-") for part in _parts(path)[-3:-1])
    return is_numbered or bool(base and join(path, "").startswith(join(realpath(base), "")))


def _parts(path: str) -> list[str]:
    return path.split(os.sep)


def _paths(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Use]]:
    if event == "open":
        yield realpath(fsdecode(arguments[0])), _use_by(flags=arguments[2])
        return
    if event == sqlite_access.CONNECT:
        if database := sqlite_access.file_of(arguments[0]):
            yield realpath(database), Use.READ if exists(database) else Use.WRITE
        return
    if event in _THROUGH_LINKS:
        path = realpath(fsdecode(arguments[0]))
        yield path, Use.WRITE
        if event == sqlite_access.WRITE:
            yield from ((path + ending, Use.WRITE) for ending in SQLITE_COMPANIONS)
        return
    paths = []
    for place, base in _CHANGES[event]:
        descriptor = arguments[base] if base else -1
        start = readlink(f"/proc/self/fd/{descriptor}") if descriptor >= 0 else ""
        directory, name = split(join(start, fsdecode(arguments[place])).rstrip(os.sep))
        paths.append(join(realpath(directory), name))
    yield from ((path, Use.WRITE) for path in paths)
    if event == "os.rename" and isdir(paths[0]) and not islink(paths[0]):
        for parent, directories, files in walk(paths[0]):
            inside = (relpath(join(parent, name), paths[0]) for name in (*directories, *files))
            yield from ((join(top, name), Use.WRITE) for name in inside for top in paths)


def _use_by(flags: int) -> Use:
    if flags & os.O_APPEND:
        return Use.APPEND
    return Use.WRITE if flags & _WRITING else Use.READ
