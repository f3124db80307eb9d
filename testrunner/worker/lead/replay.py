"""Gives a session that runs no tests the reports of those that did."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pytest

from testrunner.model import Outcome, Result
from testrunner.worker import relay, warning_records
from testrunner.worker.relay import Relayed


class Replayer:
    def __init__(self, session: pytest.Session) -> None:
        self._session, self._config = session, session.config
        self._held: list[tuple[Result, list[pytest.TestReport]]] = []
        self._collectors: set[tuple[str, str]] = set()
        self._given_once: Counter[tuple[Any, ...]] = Counter()

    def know_warning(self, warning: Any) -> None:
        """One that this session has given itself."""
        self._given_once[warning_records.as_data(warning)] += 1

    def replay(
        self, relayed: Relayed, failures: Sequence[Result] = (), has_error: bool = True, **more: Any
    ) -> None:
        """`failures` wait for their verdicts. `more` are attributes for each report."""
        for report in map(self._report, relayed.collectors):
            key = (report.nodeid, report.outcome)
            # An import may have succeeded at a second look.
            if key not in self._collectors and (has_error or not report.failed):
                self._collectors.add(key)
                self._config.hook.pytest_collectreport(report=report)
        waiting = {result.id: result for result in failures}
        for index, (test_id, data) in enumerate(relayed.tests):
            reports = [self._report(each, item_index=index, **more) for each in data]
            if test_id in waiting:
                self._held.append((waiting.pop(test_id), reports))
            else:
                self.log(reports)
        self._held += [(result, []) for result in waiting.values()]
        self._session.testscollected += len(relayed.tests) + len(relayed.passed) + len(waiting)
        self._warn(relayed.warnings)

    def release(self, excused: Mapping[str, str]) -> None:
        """The failures, as the run has judged them."""
        for result, reports in self._held:
            if not any(report.failed for report in reports):
                reports = _as_failed(result, reports)
            for report in (report for report in reports if report.failed):
                if result.outcome is Outcome.XFAILED:
                    report.outcome, report.wasxfail = "skipped", "a listed failure"
                elif result.id in excused:
                    title = f"First attempt, excused as {excused[result.id]}"
                    report.sections.append((title, report.longreprtext))
                    report.outcome, report.longrepr = "passed", None
            self.log(reports)

    def log(self, reports: Sequence[pytest.TestReport]) -> None:
        for first in reports[:1]:
            hook = self._session.gethookproxy(self._config.rootpath / first.fspath)
            hook.pytest_runtest_logstart(nodeid=first.nodeid, location=first.location)
            for report in reports:
                hook.pytest_runtest_logreport(report=report)
            hook.pytest_runtest_logfinish(nodeid=first.nodeid, location=first.location)

    def _report(self, data: dict[str, Any], **more: Any) -> Any:
        report = self._config.hook.pytest_report_from_serializable(config=self._config, data=data)
        vars(report).update(more)
        return report

    def _warn(self, warnings: Iterable[tuple[Any, ...]]) -> None:
        """What a start or an import gives, every worker repeats."""
        own: Counter[tuple[Any, ...]] = Counter()
        for data, when, nodeid, importer in warnings:
            if when != "runtest":
                # The conftests are imported here too.
                key = data if data in self._given_once else (*data, importer)
                own[key] += 1
                if own[key] <= self._given_once[key]:
                    continue
                self._given_once[key] += 1
            warning_records.announce(self._config.hook, data, when, nodeid)


def made_up(nodeid: str, when: Any, failure: Result | None = None) -> pytest.TestReport:
    file, _, name = nodeid.partition("::")
    outcome: Any = "failed" if failure else "passed"
    text, seconds = (failure.detail or failure.message, failure.duration) if failure else (None, 0)
    return pytest.TestReport(nodeid, (file, None, name), {}, outcome, text, when, duration=seconds)


def _as_failed(result: Result, reports: list[pytest.TestReport]) -> list[pytest.TestReport]:
    """For what pytest has not seen: a crash, a timeout or a leak."""
    nodeid = reports[0].nodeid if reports else result.id
    return [made_up(nodeid, "setup"), made_up(nodeid, "call", result), made_up(nodeid, "teardown")]


class ReplayPlugin:
    """Shows whether a worker's end depends on more than its reports."""

    def __init__(self, path: str) -> None:
        self._path = path

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> bool:
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        Replayer(session).replay(relay.read(self._path))
        return True
