"""Watches a session's start and collection for what would make a fork unlike a fresh process."""

import argparse
import atexit
import os
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from os import fsdecode, getpid, stat
from os.path import abspath
from stat import S_ISDIR
from types import FrameType
from typing import Any

import pytest

from testrunner.state.owners import Owners
from testrunner.support.ownership import is_installed
from testrunner.worker import descriptors
from testrunner.worker.noticing import noticing_calls, noticing_reads
from testrunner.worker.sharing import outline

PROJECT = "the project"

_NEUTRAL = sys.stdlib_module_names | {"_pytest", "pytest", "xdist", "testrunner", "_distutils_hack"}
_PRELOADED = ("torch", "numpy")  # Libraries also where they are built in place.
_BOOTSTRAP = os.path.realpath(os.path.join(os.path.dirname(__file__), "bootstrap.py"))
_WRITING = os.O_WRONLY | os.O_RDWR
_MOST_PATHS, _MOST_OBJECTS = 200, 100_000
# Audit events, by what they mean for a fork.
_ON_PATHS = {"open": 1, "os.mkdir": 1, "os.truncate": 1, "os.symlink": 2, "os.link": 2}
_REMOVALS = {"os.remove": 1, "os.rmdir": 1, "os.rename": 2, "shutil.rmtree": 1}
_OUT_OF_SIGHT = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "runs a program"),
    **dict.fromkeys(("os.fork", "os.forkpty"), "starts a process"),
    **dict.fromkeys(("socket.bind", "socket.connect"), "uses a socket"),
    "sqlite3.connect": "opens a database",
    "mmap.__new__": "maps memory",
}
_EVENTS = frozenset(
    (*_ON_PATHS, *_REMOVALS, *_OUT_OF_SIGHT, "tempfile.mkdtemp", "tempfile.mkstemp")
)


class Footprint:
    def __init__(self, is_lead: bool) -> None:
        self.obstacle = ""
        self.asker = ""  # Who has asked whether this is a worker, or which.
        self.inherited = set(descriptors.opened().values())
        self.has_imported = False  # The project, and more than Python's own modules.
        self._paths: set[str] = set()
        self._has_removed = False
        self._temporary: list[str] = []
        self._pid_readers: dict[int, dict[str, Any]] = {}  # The globals of their modules.
        self.deeds = 0  # Outside this process.
        self._patches = patches = ExitStack()

        # An audit hook cannot be removed, so this one is turned into a call that does nothing.
        hook: Any = partial(self._audit)
        sys.addaudithook(hook)
        patches.callback(hook.__setstate__, (slice, (), None, None))

        draws = partial(self._note, "draws a name or a seed for its own process")
        ends = partial(self._note, "has something to do at the end", only=PROJECT)
        patches.enter_context(noticing_reads(os, ("urandom",), draws))
        patches.enter_context(noticing_reads(os, ("getpid",), self._reads_pid))
        patches.enter_context(noticing_reads(atexit, ("register",), ends))
        patches.enter_context(noticing_calls(pytest.Config, "add_cleanup", ends))
        patches.enter_context(
            noticing_calls(random.Random, "seed", draws, lambda a=None: a is None)
        )
        for name in ("getrandbits", "randbytes", "random"):
            patches.enter_context(noticing_calls(random.SystemRandom, name, draws))
        patches.enter_context(noticing_reads(pytest.Config, ("workerinput",), self._asks))
        patches.enter_context(
            noticing_calls(type(os.environ), "__getitem__", self._asks, _is_xdists)
        )
        if is_lead:
            manager, is_leads = pytest.PytestPluginManager, "dsession".__eq__
            patches.enter_context(noticing_calls(manager, "get_plugin", self._asks, is_leads))
            patches.enter_context(
                noticing_reads(argparse.Namespace, ("dist", "numprocesses"), self._asks)
            )

    def close(self) -> None:
        self._patches.close()

    def keeps_temporary_file(self) -> bool:
        """Also one that a library has made as it was imported, and will remove at exit."""
        return any(map(os.path.lexists, self._temporary))

    def keeps_pid(self, config: pytest.Config) -> bool:
        """Whether the process id has been read, and may be in use as a name. Many only log it."""
        if not self._pid_readers:
            return False
        values = (
            v for names in self._pid_readers.values() for k, v in names.items() if k[:2] != "__"
        )
        roots = [*values, *vars(config).values(), vars(config.option), dict(os.environ)]
        parts = outline([*roots, *self._paths], Owners(str(config.rootpath), ()), _MOST_OBJECTS)[0]
        pid = getpid()
        is_cut_short = len(parts) >= _MOST_OBJECTS
        return is_cut_short or any(_holds(part, pid) for part in parts)

    def on_disk(self) -> dict[str, object]:
        """How the paths that were written or removed stand now."""
        return {path: self._signature(path) for path in self._paths}

    def _signature(self, path: str) -> object:
        try:
            status = stat(path)
        except OSError:
            return None
        # A directory that was only made may fill up. One that was cleared may not.
        is_any_content = S_ISDIR(status.st_mode) and not self._has_removed
        return is_any_content or (status.st_ino, status.st_mtime_ns, status.st_size)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and not self.has_imported:
            is_other = arguments[0].partition(".")[0] not in _NEUTRAL
            self.has_imported = is_other and PROJECT in _actors(in_imports=True)
        if event not in _EVENTS:
            return
        if event.startswith("tempfile."):
            self._temporary.append(arguments[0])
            return
        if event == "open" and (not arguments[2] & _WRITING or arguments[2] & os.O_APPEND):
            return
        texts = (argument for argument in arguments[:1] if isinstance(argument, str))
        if not (actors := _actors()) or next(texts, "") in (":memory:", os.devnull):
            return
        if event in _OUT_OF_SIGHT and actors[0] in _PRELOADED:
            return  # They ask the compiler for its version, and the like.
        self.deeds += actors[0] not in _PRELOADED
        if event in _OUT_OF_SIGHT:
            self.obstacle = self.obstacle or f"{actors[-1]} {_OUT_OF_SIGHT[event]}"
            return
        self._has_removed |= event in _REMOVALS
        paths = arguments[: _ON_PATHS.get(event) or _REMOVALS[event]]
        self._paths.update(abspath(fsdecode(path)) for path in paths if not isinstance(path, int))
        if len(self._paths) > _MOST_PATHS:
            self.obstacle, self._paths = f"{actors[-1]} writes many files", set()

    def _note(self, deed: str, only: str = "") -> None:
        """Unless a library that was called does it for its own purposes."""
        if (actors := _actors()) and actors[0] == (only or actors[-1]):
            self.obstacle = self.obstacle or f"{actors[0]} {deed}"

    def _reads_pid(self) -> None:
        if (actors := _actors()) and actors[0] == actors[-1]:
            frames = takewhile(lambda f: "pluggy" not in f.f_code.co_filename, _frames())
            outside = (f.f_globals for f in frames if _package_of(f) not in _NEUTRAL)
            self._pid_readers.update((id(names), names) for names in outside)

    def _asks(self) -> None:
        if sys._getframe(2).f_globals.get("__name__") != "argparse":  # That reads every option.
            self.asker = self.asker or "".join(_actors(in_imports=True)[:1])


def _holds(value: object, pid: int) -> bool:
    """By its type, since `-bb` forbids comparing bytes with a number or a text."""
    return value == pid if type(value) is int else type(value) is str and str(pid) in value


def _actors(in_imports: bool = False) -> list[str]:
    """The libraries, or the project, whose code is running in this hook, from the inside out.

    What a library does as it is imported is its own affair, as it is in a fork server.
    """
    found: list[str] = []
    for frame in _frames():
        name, file = (str(frame.f_globals.get(key) or "") for key in ("__name__", "__file__"))
        package = _package_of(frame)
        writes_bytecode = name.startswith(("importlib._bootstrap", "_pytest.assertion"))
        is_outermost = package == "pluggy" or frame.f_code.co_filename == _BOOTSTRAP
        if is_outermost or (writes_bytecode and not found and not in_imports):
            break
        is_library = package in _NEUTRAL or package in _PRELOADED or is_installed(file)
        is_importing = name != "__main__" and frame.f_code.co_name == "<module>"
        if is_library and is_importing and not in_imports:
            return []
        if package not in _NEUTRAL:
            found.append(package if is_library else PROJECT)
    return found


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__") or "").partition(".")[0]


def _is_xdists(variable: object) -> bool:
    return str(variable).startswith("PYTEST_XDIST_")
