"""JUnit XML, with the class names that pytest's own would have."""

import re
import shutil
import time
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from testrunner import events
from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result, Status
from testrunner.reporting.text.diagnoses import explanation
from testrunner.support.disk.files import replacing
from testrunner.support.disk.spool import Key, Spool

SCHEMA = 1

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {
    Outcome.FAILED: "failure",
    Outcome.CRASHED: "error",
    Outcome.TIMEOUT: "error",
    Outcome.SKIPPED: "skipped",
    Outcome.XFAILED: "skipped",
    Outcome.NOT_RUN: "skipped",
}
PYTEST_TYPES = {Outcome.SKIPPED: "pytest.skip", Outcome.XFAILED: "pytest.xfail"}


class JUnitFile:
    def __init__(self, path: Path, copy: Path | None) -> None:
        self._path = path
        self._copy = copy
        self._cases = Spool()
        self._counts: Counter[str] = Counter()
        self._tags: dict[Key, str] = {}  # The XML tag of each test that has not passed.
        self._attempts: dict[str, list[events.TestRetried]] = {}
        self._judged: dict[Key, events.TestJudged] = {}
        self._timestamp = time.strftime("%Y-%m-%dT%H:%M:%S")

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(unit, file, result):
                self._add_test(unit, file, result)
            case events.TestRetried(_, result):
                self._attempts.setdefault(result.id, []).append(event)
            case events.TestJudged(unit, test_id):
                self._counts[self._counted_as((unit, test_id))] -= 1
                self._judged[unit, test_id] = event
                self._counts[self._counted_as((unit, test_id))] += 1
            case events.UnitFinished(file=file, error=str(error)):
                self._add_other(file, "error", error)
            case events.UnitFinished(file=file, skipped=str(reason)):
                self._add_other(file, "skipped", reason)
            case events.GateFailed(gate, reason):
                self._add_other(gate, "error", reason)
            case events.RunFinished(status):
                # A reader of this file alone must not take such a run for a pass.
                has_failures = self._counts["failure"] + self._counts["error"] != 0
                if status is not Status.PASSED and not has_failures:
                    self._add_other("run", "error", f"the run did not pass ({status.value})")
                self._write(event.duration)

    def _counted_as(self, key: Key) -> str:
        tag = self._tags.get(key, "passed")
        if key not in self._judged:
            return tag
        if self._judged[key].is_excused:
            return "passed"
        return "error" if tag == "error" else "failure"

    def _add_test(self, unit: int, file: str, result: Result) -> None:
        test = TestId.parse(result.id)
        *classes, function = test.parts or ("",)
        parameters = test.name.removeprefix(test.function)
        module = test.file.removesuffix(".py").replace("/", ".")
        case = element(
            "testcase",
            classname=".".join([module, *classes]),
            name=(function + parameters) or test.file,
            file=file,
            time=f"{result.duration:.3f}",
        )
        leaks = (("leak", str(leak)) for leak in result.leaks)
        if properties := [*result.properties, *leaks]:
            SubElement(case, "properties").extend(
                element("property", name=name, value=value) for name, value in properties
            )
        if tag := _TAGS.get(result.outcome):
            kind = PYTEST_TYPES.get(result.outcome, result.outcome.value)
            case.append(element(tag, result.detail, type=kind, message=result.message))
            self._tags[unit, result.id] = tag
        self._add(case, tag, (unit, result.id))

    def _add_other(self, name: str, tag: str, text: str) -> None:
        case = element("testcase", classname="", name=name, file=name, time="0")
        case.append(element(tag, text, message=text.partition("\n")[0]))
        self._add(case, tag)

    def _add(self, case: Element, tag: str | None, key: Key = (0, "")) -> None:
        self._counts[tag or "passed"] += 1
        self._cases.add(tostring(case, encoding="unicode"), key)

    def _write(self, seconds: float) -> None:
        counts = self._counts
        with replacing(self._path) as file:
            file.write(
                '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
                f'<testsuite name="testrunner" tests="{counts.total()}" '
                f'failures="{counts["failure"]}" '
                f'errors="{counts["error"]}" skipped="{counts["skipped"]}" time="{seconds:.3f}" '
                f'timestamp="{self._timestamp}">\n'
                f'<properties><property name="schema" value="{SCHEMA}" /></properties>\n'
            )
            for key, case in self._cases.drain():
                if judged := self._judged.get(key):
                    case = _with_verdict(case, judged, self._attempts.get(judged.id, []))
                file.write(f"{case}\n")
            file.write("</testsuite>\n</testsuites>\n")
        if self._copy and self._copy != self._path:
            shutil.copyfile(self._path, self._copy)


def _with_verdict(text: str, judged: events.TestJudged, attempts: list[events.TestRetried]) -> str:
    """Further attempts are written as Maven Surefire has them, which CI systems know."""
    case = fromstring(text)
    prefix = "flaky" if judged.is_excused else "rerun"
    first = next((child for child in case if child.tag in ("failure", "error")), None)
    if first is None:
        first = SubElement(case, "failure", message=_legal(judged.diagnosis.evidence))
    first.text = _legal("\n".join([*explanation(judged), "", first.text or ""]))
    if judged.is_excused:
        first.tag = prefix + first.tag.title()
    properties = case.find("properties")
    if properties is None:
        properties = Element("properties")
        case.insert(0, properties)
    verdict = judged.diagnosis.verdict
    facts = [("verdict", verdict.value if verdict else "")]
    facts += [("culprit", culprit) for culprit in judged.diagnosis.culprits]
    facts += [("attempt", f"{a.circumstances}: {a.result.outcome.value}") for a in attempts]
    properties.extend(element("property", name=name, value=value) for name, value in facts)
    for attempt in attempts:
        result = attempt.result
        if result.outcome.is_failure:
            tag = _TAGS[result.outcome].title()
            message = f"{attempt.circumstances}: {result.message}"
            case.append(element(prefix + tag, result.detail, message=message))
    return tostring(case, encoding="unicode")


def element(tag: str, text: str = "", /, **attributes: str) -> Element:
    made = Element(tag, {name: _legal(value) for name, value in attributes.items()})
    made.text = _legal(text) or None
    return made


def _legal(text: str) -> str:
    """Spell out the characters that XML cannot hold, even as references."""
    return _NOT_XML.sub(lambda match: f"#x{ord(match[0]):02X}", text)
