"""What a probe does about the files that its tests use: keeps their originals, or names them."""

from dataclasses import dataclass

import pytest

from testrunner.events import Notice
from testrunner.protocol.from_worker import Touched
from testrunner.protocol.to_worker import Assignment
from testrunner.support.originals import Originals
from testrunner.worker.channel import Channel
from testrunner.worker.file_access import FileAccess, Use, is_pytests
from testrunner.worker.identity import id_of
from testrunner.worker.options import Wrapper


@dataclass(eq=False)
class KeepingPlugin:
    _directory: str
    _channel: Channel
    _access: FileAccess

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """Not the imports: other probes may be forks of this collected file."""

        def keep(path: str, use: Use) -> None:
            if use is not Use.READ and not is_pytests(path, session.config):
                try:
                    Originals(self._directory).keep(path)
                except OSError as error:
                    cause = error.strerror or error
                    self._channel.send(Notice(f"what tests do to {path} is not undone: {cause}"))

        with self._access.listening(keep):
            yield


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
