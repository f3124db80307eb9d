"""Plugins that back up the files that a probe's tests change, or report the paths that they use."""

from collections import defaultdict
from dataclasses import dataclass, replace
from io import FileIO
from time import time

import pytest

from testrunner.events import Notice
from testrunner.protocol.from_worker import PathUsed
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.undo import ProgramsRan, UndoRecord
from testrunner.support.codec import to_line
from testrunner.support.disk.originals import Originals
from testrunner.worker.current import Wrapper
from testrunner.worker.probing.file_access import FileAccess, Use, is_pytests
from testrunner.worker.process.channel import Channel
from testrunner.worker.selection.identity import id_of


class _Clock:
    # The clock is kept on a class, since freezegun and its like replace it in modules' globals.
    now = staticmethod(time)


@dataclass(eq=False)
class BackupPlugin:
    """Copies each file before a test changes it, so that the change can be undone."""

    _record: UndoRecord
    _channel: Channel
    _access: FileAccess
    _programs: ProgramsRan | None = None  # It is set once the running test has started a program.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        """Watch tests but not imports, since other probes may be forks of this collection."""

        def keep(path: str, use: Use) -> None:
            if use is not Use.READ and not is_pytests(path, item.config):
                try:
                    Originals(self._record.originals).keep(path)
                except OSError as error:
                    cause = error.strerror or error
                    self._channel.send(Notice(f"no copy of {path} could be made: {cause}"))

        with self._access.listening(keep), self._access.listening_for_programs(self._on_program):
            yield
        if self._programs:
            self._write(replace(self._programs, ended=_Clock.now()))
            self._programs = None

    def _on_program(self) -> None:
        if not self._programs:
            self._programs = ProgramsRan(began=_Clock.now())
            self._write(self._programs)

    def _write(self, ran: ProgramsRan) -> None:
        with self._access.unseen(), FileIO(self._record.programs, "a") as file:
            file.write(to_line(ran))


@dataclass(eq=False)
class PathUsePlugin:
    """Tells the controller which paths each test has read, written or appended to."""

    _assignment: Assignment
    _channel: Channel
    _access: FileAccess

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        uses: defaultdict[str, set[Use]] = defaultdict(set)

        def note(path: str, use: Use) -> None:
            if not (is_pytests(path, item.config) or path.endswith(".py")):
                uses[path].add(use)

        with self._access.listening(note):
            yield
        test = id_of(item, self._assignment.unit)
        for path, own in uses.items():
            self._channel.send(
                PathUsed(test, path, Use.READ in own, Use.WRITE in own, Use.APPEND in own)
            )
