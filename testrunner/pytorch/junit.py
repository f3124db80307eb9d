"""JUnit XML where PyTorch's CI collects it, and in its dialect: a file for each worker."""

import os
import platform
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from testrunner import events
from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result
from testrunner.pytorch.checkout import CPP
from testrunner.reporting.junit import PYTEST_TYPES, element
from testrunner.reporting.text.diagnoses import explanation
from testrunner.support.disk.files import replacing


@dataclass
class _Suite:
    name: str
    variant: str
    path: Path
    results: list[Result] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0.0
    is_finished: bool = False


class UpstreamJUnit:
    def __init__(self, name_of: Callable[[str], str], place: Callable[[str, str], Path]) -> None:
        """`place` gives the directory for a file's id and variant."""
        self._name_of = name_of
        self._place = place
        # It holds the units that are running, and those whose failures may yet be judged.
        self._suites: dict[int, _Suite] = {}
        self._attempts: dict[str, list[Result]] = {}
        self._judged: dict[str, events.TestJudged] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit, file):
                name = self._name_of(file)
                dotted = name.replace("/", ".")
                directory = self._place(file, event.variant) / dotted
                path = directory / f"{dotted}-{os.urandom(8).hex()}.xml"
                self._suites[unit] = _Suite(name, event.variant, path)
            case events.TestFinished(unit, _, result) if result.outcome is not Outcome.NOT_RUN:
                self._suites[unit].results.append(result)
            case events.TestRetried(_, result) if result.outcome.is_failure:
                self._attempts.setdefault(result.id, []).append(result)
            case events.TestJudged(unit, test_id) if suite := self._suites.get(unit):
                self._judged[test_id] = event
                if suite.is_finished:
                    self._write(suite)
            case events.UnitFinished(unit) if suite := self._suites.get(unit):
                suite.error = event.error
                suite.seconds = event.duration
                suite.is_finished = True
                self._write(suite)
                if not any(result.outcome.is_failure for result in suite.results):
                    del self._suites[unit]

    def _write(self, suite: _Suite) -> None:
        cases = [self._case(suite, result) for result in suite.results]
        if suite.error:
            whole = Result(
                suite.name, Outcome.FAILED, 0.0, suite.error.partition("\n")[0], suite.error
            )
            cases.append(_bare_case(suite, whole))
            cases[-1].append(element("error", whole.detail, message=whole.message))
        counts = Counter(child.tag for case in cases for child in case)
        root = Element("testsuites")
        root.append(
            element(
                "testsuite",
                name="pytest",
                errors=str(counts["error"]),
                failures=str(counts["failure"]),
                skipped=str(counts["skipped"]),
                tests=str(len(cases)),
                time=f"{suite.seconds:.3f}",
                timestamp=time.strftime("%Y-%m-%dT%H:%M:%S"),
                hostname=platform.node(),
            )
        )
        root[0].extend(cases)
        suite.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(suite.path) as file:
            file.write(f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n')

    def _case(self, suite: _Suite, result: Result) -> Element:
        case = _bare_case(suite, result)
        if kind := PYTEST_TYPES.get(result.outcome):
            case.append(element("skipped", result.message, type=kind, message=result.message))
        if not result.outcome.is_failure:
            return case
        judged = self._judged.get(result.id)
        verdict = "".join(f"{line}\n" for line in explanation(judged)) if judged else ""
        tag = "error" if result.is_in_fixture else "failure"
        if judged and judged.is_excused:
            tag = "rerun"
        case.append(element(tag, verdict + result.detail, message=result.message))
        for attempt in self._attempts.get(result.id, ()):
            case.append(
                element("rerun", attempt.detail or attempt.message, message=attempt.message)
            )
        return case


def _bare_case(suite: _Suite, result: Result) -> Element:
    inner = TestId.parse(result.id).name
    if suite.variant:
        inner = inner.removesuffix(f"[{suite.variant}]")
    plain, bracket, parameters = inner.partition("[")
    *owners, name = plain.split("::")
    case = element(
        "testcase",
        classname=owners[-1] if owners else suite.name.rpartition("/")[2],
        name=name + bracket + parameters or suite.name,
        time=f"{result.duration:.3f}",
    )
    # Upstream's durations leave out the cases that have no `file`.
    if not suite.name.startswith(CPP):
        case.set("file", f"{suite.name}.py")
    return case
