"""Notes which of the project's files this process uses, by Python's audit events.

Notes go to a file as they come, so that those of an isolated child or of a test's fork count too.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from os import close, fsdecode, fsencode, getcwd, write
from os import open as open_descriptor
from os.path import isabs
from typing import Any

from testrunner.protocol.places import Note
from testrunner.protocol.to_worker import Assignment
from testrunner.state.owners import file_of
from testrunner.worker.changed_files import source_of
from testrunner.worker.footprint import is_a_suites_doing

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_WRITING = os.O_WRONLY | os.O_RDWR
_PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "os.spawn")
# These start a fresh interpreter, and raise no event. Each is imported when it is first used.
_SPAWNERS = tuple(f"multiprocessing.popen_{how}" for how in ("spawn_posix", "spawn_win32"))
_SPAWNERS += ("multiprocessing.popen_forkserver", "joblib.externals.loky.backend.popen_loky_posix")
# These list directories only to find modules, plugins and tests,
_MACHINERY = ("importlib._boot", "_frozen_importlib", "importlib.metadata", "_pytest", "testrunner")
_WALKERS = ("os", "glob", "pathlib", "pathlib._local", "pathlib._abc")  # and these for a caller.
_ABOUT_THE_MACHINE = ("platform", "ctypes.util", "uuid")  # Their programs read no project.
_MOST_NOTES = 100_000


class _Uses:
    def __init__(self) -> None:
        self._notes: dict[tuple[Note, str], None] = {}
        self._made: set[str] = set()  # What it has written anew is no input.
        self._file = ""
        self._tops: tuple[str, ...] = ("",)  # Until an assignment names the project.
        self._inherited: set[str] = set()
        self._is_listening = False
        self._handlers: dict[str, Callable[[tuple[Any, ...]], object]] = {
            "open": self._opened,
            "exec": self._executed,  # Its bytecode may lie elsewhere.
            "sqlite3.connect": lambda arguments: self._opened((arguments[0], None, os.O_RDWR)),
            "ctypes.dlopen": lambda arguments: self._path(Note.READ, arguments[0]),
            **dict.fromkeys(("os.listdir", "os.scandir"), self._listed),
            **dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir"), partial(self._changed, 0)),
            **dict.fromkeys(("os.rename", "os.link", "os.symlink"), partial(self._changed, 1)),
            **dict.fromkeys(_PROGRAMS, self._started),
        }

    def listen(self) -> None:
        handlers = self._handlers

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                with suppress(OSError, TypeError, ValueError):
                    handlers[event](arguments)

        if not self._is_listening:
            self._is_listening = True
            sys.addaudithook(audit)

    def begin(self, assignment: Assignment) -> None:
        """Also in a fork, which has used all that its parent has."""
        self._inherited = self._inherited or set(sys.modules)
        # A lead session may wait for long, while a library beside the project is edited.
        self._file, self._tops = "", ("",) if assignment.leading else assignment.tops
        notes, self._notes = self._notes, {}
        for note, text in notes:
            if note is Note.PROGRAM or text.startswith(self._tops):
                self._note(note, text)
        if assignment.uses:
            self._file = assignment.uses
            self._write(b"".join(fsencode(f"{n.value}{text}\0") for n, text in self._notes))
            self.listen()

    def end(self) -> None:
        """Modules that a fork server has imported show only here."""
        if not self._file:
            return
        for name, module in list(sys.modules.items()):
            file = file_of(module) or ""
            if "-packages" in file:
                self._note(Note.LIBRARY, name.partition(".")[0])
            elif file.startswith(self._tops):
                self._note(Note.READ, file)
            is_native = file.endswith(tuple(EXTENSION_SUFFIXES)) and name not in self._inherited
            if is_native and name not in sys.stdlib_module_names:
                self._note(Note.NATIVE, "")
        if any(name in sys.modules for name in _SPAWNERS):
            self._note(Note.PROGRAM, "")
        if len(self._notes) < _MOST_NOTES:
            self._note(Note.END, "")

    def files_read(self) -> list[str]:
        return [text for note, text in self._notes if note is Note.READ]

    def _opened(self, arguments: tuple[Any, ...]) -> None:
        path, flags = arguments[0], arguments[2]
        is_anew = flags & (os.O_TRUNC | os.O_EXCL)
        if not (is_anew or flags & os.O_WRONLY):
            self._path(Note.READ, path)
        if flags & _WRITING and (written := self._path(Note.WRITTEN, path)) and is_anew:
            self._made.add(written)

    def _executed(self, arguments: tuple[Any, ...]) -> None:
        if (file := getattr(arguments[0], "co_filename", "")).endswith(".py") and isabs(file):
            self._path(Note.READ, file)

    def _changed(self, place: int, arguments: tuple[Any, ...]) -> None:
        """The last argument is a directory's descriptor, as when a whole tree is removed."""
        if arguments[-1] == -1:
            self._path(Note.WRITTEN, arguments[place])

    def _listed(self, arguments: tuple[Any, ...]) -> None:
        frame: Any = sys._getframe(2)
        while (name := str(frame.f_globals.get("__name__"))) in _WALKERS and frame.f_back:
            frame = frame.f_back
        if not name.startswith(_MACHINERY):
            self._path(Note.LISTED, arguments[0] or ".")

    def _started(self, arguments: tuple[Any, ...]) -> None:
        if (Note.PROGRAM, "") not in self._notes and is_a_suites_doing(_ABOUT_THE_MACHINE):
            self._note(Note.PROGRAM, "")

    def _path(self, note: Note, given: Any) -> str:
        """Returns it, if it is the project's."""
        path = given if type(given) is str else fsdecode(given)
        path = path if isabs(path) else f"{getcwd()}{os.sep}{path}"
        if not path.startswith(self._tops) or "-packages" in path:
            return ""
        path = source_of(path, 0 if note is Note.READ else _WRITING)
        if path and path not in self._made:
            self._note(note, path)
        return path

    def _note(self, note: Note, text: str) -> None:
        if (note, text) not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes[note, text] = None
            self._write(fsencode(f"{note.value}{text}\0"))

    def _write(self, data: bytes) -> None:
        if file := self._file:
            self._file = ""  # It may lie in the project.
            with suppress(OSError):
                descriptor = open_descriptor(file, _APPEND, 0o600)
                write(descriptor, data)
                close(descriptor)
            self._file = file


USES = _Uses()
