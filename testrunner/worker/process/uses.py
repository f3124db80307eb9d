"""Notes which of the project's modules have been imported, and whether programs have been started.

Both are looked up afterwards, so no test meets a hook. Notes are appended to a file, to which an
isolated child adds its own.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from os import close, fsencode, write
from os import open as open_descriptor

from testrunner.protocol.places import Note
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.state.owners import file_of
from testrunner.support.source.ownership import is_project_file
from testrunner.worker.process import children
from testrunner.worker.process.early_programs import EarlyPrograms

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class _Uses:
    def __init__(self) -> None:
        self._file = ""
        self._tops: tuple[str, ...] = ()
        self._noted: set[str] = set()  # The modules that a shared session has noted, by name.
        self._since: set[str] = set()  # The modules that this worker has noted since.
        self._by_test_file: dict[str, set[str]] = {}  # The modules that each was the first to load.
        self._has_run_programs = False
        self._early_programs = EarlyPrograms()

    def begin(self, assignment: Assignment, files: Iterable[str] = ()) -> None:
        """Note the modules that these test files have loaded. `note` adds any that come later."""
        self._file = assignment.tracing.uses
        self._tops = assignment.tracing.tops
        if assignment.task is Task.HOST:
            # A host may wait for long, while a library beside the project is edited.
            self._tops = (os.path.abspath(os.sep),)
        self._since = set()
        if self._file:
            children.forget_programs()
            if assignment.task is Task.HOST:
                self._early_programs.watch()
            for file in files:
                self._write(self._notes(Note.MODULE, self._by_test_file.get(file, ())))

    @contextmanager
    def importing(self, test_file: str) -> Iterator[None]:
        before = set(sys.modules)
        yield
        self._by_test_file.setdefault(test_file, set()).update(sys.modules.keys() - before)

    def end_collection(self) -> None:
        """Note what no test file has loaded. Conftests and plugins did, so every file uses it."""
        self._noted = self._noted.union(*self._by_test_file.values())
        if self._file:
            self.note()
            self._write(self._notes(Note.LOADED, set().union(*self._by_test_file.values())))
        self._noted = set(sys.modules)
        self._since = set()
        self._has_run_programs = False
        self._early_programs.stop()

    def go_on(self) -> None:
        """Hand this worker's modules on to all later workers, which also have its notes."""
        self._noted |= self._since
        self._since = set()

    def note(self) -> None:
        """Note the modules and programs that are new since the last call."""
        if not self._file:
            return
        new = self._new_modules()
        self._since.update(new)
        notes = self._notes(Note.MODULE, new)
        if not self._early_programs.are_all_libraries():
            # A process that goes on may hold what the program has made, as in a session's fixture.
            self._has_run_programs |= children.has_ended_programs()
        if children.may_have_running_programs():
            notes.append(Note.PROGRAM.value)
        elif self._has_run_programs:
            notes.append(Note.ENDED_PROGRAM.value)
        self._write(notes)

    def end(self) -> None:
        if self._file:
            self.note()
            self._write([Note.END.value])

    def _new_modules(self) -> list[str]:
        """Try the end of `sys.modules` first. To read all would copy many pages in each fork."""

        def is_new(name: str) -> bool:
            return name not in self._noted and name not in self._since

        count = len(sys.modules) - len(self._noted) - len(self._since)
        last = list(islice(reversed(sys.modules), max(count, 0) + 1))
        if count >= 0 and list(map(is_new, last)) == [True] * count + [False]:
            return last[:count]
        return list(filter(is_new, list(sys.modules)))

    def _notes(self, kind: Note, names: Iterable[str]) -> list[str]:
        files = filter(None, (file_of(sys.modules.get(name)) for name in names))
        return [kind.value + file for file in files if self._is_wanted(file)]

    def _is_wanted(self, file: str) -> bool:
        return any(is_project_file(file, top) for top in self._tops)

    def _write(self, notes: list[str]) -> None:
        if not notes:
            return
        with suppress(OSError):
            descriptor = open_descriptor(self._file, _APPEND, 0o600)
            write(descriptor, b"".join(fsencode(f"{note}\0") for note in notes))
            close(descriptor)


USES = _Uses()
