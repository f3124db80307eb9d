"""Carries pytest's reports from a worker to the hooks of the session's end.

They go through a file for each worker, which outlasts a crash.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from inspect import isgeneratorfunction
from pathlib import Path
from typing import Any

import pytest

from testrunner.events import Relayed
from testrunner.protocol.to_worker import Assignment
from testrunner.support.codec import from_json
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.fork import framed, unframed
from testrunner.worker.running import combining
from testrunner.worker.running.warning_records import as_data
from testrunner.worker.selection.identity import id_of
from testrunner.worker.session.plugins import ON_REPORTS

_USUAL_REPORT_FIELDS = {
    "_id", "nodeid", "location", "keywords", "outcome", "longrepr", "when", "sections",
    "duration", "start", "stop", "user_properties",
}  # fmt: skip


@dataclass
class Reports:
    """The contents of one worker's file. Each record in it extends one of these lists."""

    worker_number: list[int] = field(default_factory=list)
    tests: list[tuple[str, list[dict[str, Any]]]] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)  # The tests whose reports are not wanted.
    warnings: list[tuple[Any, ...]] = field(default_factory=list)


def read(path: str) -> Reports:
    found = Reports()
    with suppress(FileNotFoundError):
        for name, values in unframed(Path(path).read_bytes()):
            getattr(found, name).extend(values)
    return found


def read_recorded(path: str) -> Reports:
    """Read the reports from a shard's events, in which JSON has made lists of all tuples."""
    found = Reports()
    with open(path, "rb") as file:
        for event in (from_json(Relayed, line) for line in file):
            found.warnings += event.warnings
            for data in event.reports:
                data["location"] = tuple(data["location"])
                data["keywords"] = dict.fromkeys(data["keywords"], 1)
                for name in ("sections", "user_properties"):
                    data[name] = list(map(tuple, data[name]))
                if isinstance(data["longrepr"], list):
                    data["longrepr"] = tuple(data["longrepr"])
            if event.reports:
                found.tests.append((event.id, list(event.reports)))
    return found


def _as_json(value: Any) -> Any:
    """Convert a value that is `plain` already to the types that JSON has."""
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_json, value))
    return str(value) if isinstance(value, bytes | complex) else value


def plain(value: Any) -> Any:
    """Replace subclasses of built-in types with those types, and any other object with its text."""
    if value is None or type(value) in (str, bool, int, float, complex, bytes):
        return value
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for container in (list, tuple, set, frozenset):
        if isinstance(value, container):
            return container(map(plain, value))
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    # `str` would return a subclass as it is, if its `__str__` does.
    return "".join(["", value if isinstance(value, str) else str(value)])


def serialised(config: pytest.Config, report: object) -> Any:
    return plain(config.hook.pytest_report_to_serializable(config=config, report=report))


@contextmanager
def muted(config: pytest.Config, is_muted: Callable[[Any], bool]) -> Iterator[None]:
    """Keep reports and warnings from the hook implementations that `is_muted` picks."""
    callers = (getattr(config.pluginmanager.hook, name) for name in ON_REPORTS)
    hooks = (hook for caller in callers for hook in caller.get_hookimpls())
    with pytest.MonkeyPatch.context() as patches:
        for hook in filter(is_muted, hooks):
            idle = _idle_wrapper if isgeneratorfunction(hook.function) else _idle
            patches.setattr(hook, "function", idle)
        yield


def _idle(*arguments: object) -> None:
    pass


def _idle_wrapper(*arguments: object) -> Any:
    return (yield)


class RelayPlugin:
    def __init__(
        self,
        assignment: Assignment,
        worker_number: int | None,
        wants_passes: bool,
        for_merge: Channel | None,
    ) -> None:
        """Without `wants_passes`, nothing would look at the reports of a test that just passes."""
        self._for_merge = for_merge
        self._unit = assignment.unit
        self._wants_passes = wants_passes
        self._file = Channel(assignment.relay)
        self._reports: list[pytest.TestReport] = []
        self._passed: list[str] = []
        if worker_number is not None:
            self._send("worker_number", worker_number)

    def pytest_warning_recorded(self, warning_message: Any, when: str, nodeid: str) -> None:
        if when == "runtest":  # pytest also tells a new plugin of all earlier ones.
            warning = (as_data(warning_message), nodeid)
            self._send("warnings", warning)
            if self._for_merge:
                self._for_merge.send(Relayed(0, "", warnings=(plain(warning),)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports = combining.with_report(self._reports, report)

    def test_ended(self, item: pytest.Item) -> None:
        reports = self._reports
        self._reports = []
        if reports and not self._wants_passes and all(map(_has_just_passed, reports)):
            self._passed.append(item.nodeid)
        else:
            data = [serialised(item.config, report) for report in reports]
            self._send("tests", (id_of(item, self._unit), data))
            if self._for_merge:
                # Keywords are stored as a list, since secrets are not looked for among keys.
                stored = (_as_json({**each, "keywords": list(each["keywords"])}) for each in data)
                self._for_merge.send(Relayed(0, id_of(item, self._unit), tuple(stored)))

    def close(self) -> None:
        self._send("passed", *self._passed)
        self._file.close()

    def _send(self, name: str, *values: object) -> None:
        self._file.write(framed(plain((name, values))))


def _has_just_passed(report: pytest.TestReport) -> bool:
    return (
        report.passed
        and not report.user_properties
        and _USUAL_REPORT_FIELDS.issuperset(vars(report))
    )
