"""pytest's reports on their way from a worker to the lead session.

They go through a file for each worker, in `marshal`'s format. That holds just the types that
plugins may send under xdist, bytes and tuples among them, and no code.
"""

import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from marshal import dumps, loads
from pathlib import Path
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_lead import Led
from testrunner.protocol.with_server import Depth
from testrunner.worker import results
from testrunner.worker.channel import Channel
from testrunner.worker.identity import id_of
from testrunner.worker.options import Wrapper
from testrunner.worker.warning_records import as_data

_SIMPLE = (bool, int, float, complex, str, bytes)
_USUAL = {
    "_id", "nodeid", "location", "keywords", "outcome", "longrepr", "when", "sections",
    "duration", "start", "stop", "user_properties",
}  # fmt: skip


@dataclass
class Relayed:
    """What one worker has left. Each record of its file adds to one of these."""

    slot: list[int] = field(default_factory=list)
    collected: list[str] = field(default_factory=list)
    collectors: list[dict[str, Any]] = field(default_factory=list)  # Failed or skipped ones.
    tests: list[tuple[str, list[dict[str, Any]]]] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)  # Those whose reports are not wanted.
    warnings: list[tuple[Any, ...]] = field(default_factory=list)
    output: list[dict[str, Any]] = field(default_factory=list)  # Unless the worker was lost.
    isolated: list[bool] = field(default_factory=list)


def read(path: str) -> Relayed:
    found, data, start = Relayed(), memoryview(b""), 0
    with suppress(FileNotFoundError):
        data = memoryview(Path(path).read_bytes())
    while (end := start + 4 + int.from_bytes(data[start : start + 4], "big")) <= len(data):
        name, values = loads(data[start + 4 : end])
        getattr(found, name).extend(values)
        start = end
    return found


def encoded(value: object) -> bytes:
    try:
        return dumps(value)  # type: ignore[arg-type]
    except ValueError:
        return dumps(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(_plain, value))
    kind: Any = next((kind for kind in _SIMPLE if isinstance(value, kind)), str)
    return value if value is None or type(value) is kind else kind(value)


class RelayPlugin:
    def __init__(
        self, assignment: Assignment, led: Led, isolation_of: Callable[[pytest.Item], Isolation]
    ) -> None:
        self._unit, self._led, self._isolation_of = assignment.unit, led, isolation_of
        Path(assignment.relay).write_bytes(b"")
        self._file = Channel(assignment.relay)
        self._reports: list[pytest.TestReport] = []
        self._passed: list[str] = []
        self._importers: dict[int, str] = {}  # By warning, the file that was being imported.
        self._send("slot", assignment.slot)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self) -> Wrapper:
        """A module warns in each worker that imports it, and under pytest only once."""
        record = warnings._showwarnmsg_impl  # type: ignore[attr-defined]

        def note_importer(warning: warnings.WarningMessage) -> None:
            self._importers[id(warning)] = _importer(warning, self._unit.file)
            record(warning)

        vars(warnings)["_showwarnmsg_impl"] = note_importer  # Until pytest stops recording.
        yield

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._send("collectors", self._serialised(report))

    def pytest_configure(self, config: pytest.Config) -> None:
        self._config = config

    def catch_up(self, session: pytest.Session, depth: Depth) -> None:
        if depth is Depth.FILE:
            self.pytest_collection_finish(session)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._send("collected", *(item.nodeid for item in session.items))
        if any(self._isolation_of(item) is not Isolation.FILE for item in session.items):
            self._send("isolated", True)

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        importer = self._importers.pop(id(warning_message), "")
        self._send("warnings", (as_data(warning_message), when, nodeid, importer))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports = results.with_report(self._reports, report)

    def test_ended(self, item: pytest.Item) -> None:
        reports, self._reports = self._reports, []
        if reports and not self._led.wants_passes and all(map(_has_just_passed, reports)):
            self._passed.append(item.nodeid)
        else:
            self._send("tests", (id_of(item, self._unit), list(map(self._serialised, reports))))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any) -> Wrapper:
        yield
        self._send("passed", *self._passed)
        self._send("output", session.config.workeroutput)

    def _serialised(self, report: object) -> Any:
        return self._config.hook.pytest_report_to_serializable(config=self._config, report=report)

    def _send(self, name: str, *values: object) -> None:
        data = encoded((name, values))
        self._file.write(len(data).to_bytes(4, "big") + data)


def _has_just_passed(report: pytest.TestReport) -> bool:
    return report.passed and not report.user_properties and _USUAL.issuperset(vars(report))


def _importer(warning: warnings.WarningMessage, test_file: str) -> str:
    """The file whose import gives it. Empty if Python's filters show it only once."""
    key, files = (str(warning.message), warning.category, warning.lineno), []
    frame: Any = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("_pytest."):
        if key in frame.f_globals.get("__warningregistry__", ()):
            return ""
        files += [frame.f_code.co_filename] * (frame.f_code.co_name == "<module>")
        frame = frame.f_back
    return files[0] if files else test_file
