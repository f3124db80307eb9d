"""What a probe does about the files that its tests use: keeps their originals, or names them."""

from dataclasses import dataclass, replace
from io import FileIO
from time import time

import pytest

from testrunner.events import Notice
from testrunner.protocol.from_worker import Touched
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.undo import ProgramsRan, UndoRecord
from testrunner.support.codec import to_line
from testrunner.support.originals import Originals
from testrunner.worker.channel import Channel
from testrunner.worker.file_access import FileAccess, Use, is_pytests
from testrunner.worker.identity import id_of
from testrunner.worker.options import Wrapper


class _Clock:
    # On a class, since freezegun and its like replace clocks in every module's globals.
    now = staticmethod(time)


@dataclass(eq=False)
class KeepingPlugin:
    _record: UndoRecord
    _channel: Channel
    _access: FileAccess
    _programs: ProgramsRan | None = None  # Those of the running test.

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """Not the imports: other probes may be forks of this collected file."""

        def keep(path: str, use: Use) -> None:
            if use is not Use.READ and not is_pytests(path, session.config):
                try:
                    Originals(self._record.originals).keep(path)
                except OSError as error:
                    cause = error.strerror or error
                    self._channel.send(Notice(f"no copy of {path} could be made: {cause}"))

        with self._access.listening(keep), self._access.listening_for_programs(self._on_program):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Wrapper:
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
class TouchingPlugin:
    _assignment: Assignment
    _channel: Channel
    _access: FileAccess

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        paths: dict[str, bool] = {}

        def note(path: str, use: Use) -> None:
            if use is not Use.APPEND and not is_pytests(path, item.config):
                paths[path] = use is Use.WRITE or paths.get(path, False)

        with self._access.listening(note):
            yield
        test = id_of(item, self._assignment.unit)
        for path in (path for path in paths if not path.endswith(".py")):
            self._channel.send(Touched(test, path, paths[path]))
