"""Notes which of the project's modules this process has imported, and whether it starts programs.

Both are looked up afterwards, so no test meets a hook. Notes are appended to a file, to which an
isolated child adds its own.
"""

import os
import sys
from contextlib import suppress
from os import close, fsencode, write
from os import open as open_descriptor

from testrunner.protocol.places import Note
from testrunner.protocol.to_worker import Assignment
from testrunner.state.owners import file_of
from testrunner.support.ownership import is_the_projects
from testrunner.worker import children

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class _Uses:
    def __init__(self) -> None:
        self._file = ""
        self._tops: tuple[str, ...] = ()
        self._noted: set[str] = set()  # The names of modules.

    def begin(self, assignment: Assignment) -> None:
        """A fork calls this too, and then notes all that its parent has imported."""
        self._file, self._noted = assignment.uses, set()
        # A lead session may wait for long, while a library beside the project is edited.
        self._tops = (os.path.abspath(os.sep),) if assignment.leading else assignment.tops
        if self._file:
            children.forget_programs()

    def note(self) -> None:
        """What has happened since the last call."""
        if not self._file:
            return
        notes = []
        # To go through the modules would copy many pages, in each isolated child.
        if len(sys.modules) != len(self._noted):
            modules = dict(sys.modules)
            files = {file_of(modules[name]) for name in modules.keys() - self._noted}
            self._noted = set(modules)
            notes += [Note.MODULE.value + file for file in files if file and self._is_wanted(file)]
        if children.may_have_running_programs():
            notes.append(Note.PROGRAM.value)
        elif children.has_ended_programs():
            notes.append(Note.ENDED_PROGRAM.value)
        if notes:
            self._write(notes)

    def end(self) -> None:
        if self._file:
            self._noted = set()  # A test may have replaced a module.
            self.note()
            self._write([Note.END.value])

    def _is_wanted(self, file: str) -> bool:
        return any(is_the_projects(file, top) for top in self._tops)

    def _write(self, notes: list[str]) -> None:
        with suppress(OSError):
            descriptor = open_descriptor(self._file, _APPEND, 0o600)
            write(descriptor, b"".join(fsencode(f"{note}\0") for note in notes))
            close(descriptor)


USES = _Uses()
