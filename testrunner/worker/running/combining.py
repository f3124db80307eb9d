"""Combines pytest's several reports on a test into one result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from linecache import getline
from traceback import walk_tb

import pytest

from testrunner.model.results import DeviceUse, Outcome, Result
from testrunner.support.wording import clipped, error_line
from testrunner.worker.pytest_internals import traceback_text

LOG_SECTION = "output"

_MESSAGE_LIMIT = 500
_SECTION_LIMIT = 50_000  # The worker's log has the whole text.

_Report = pytest.TestReport | pytest.CollectReport


def with_report(
    reports: list[pytest.TestReport], report: pytest.TestReport
) -> list[pytest.TestReport]:
    """Add a report to those of a test, dropping the subtests of a discarded attempt.

    A plugin that discards an attempt logs it with an outcome of its own, after its subtests.
    """
    if not counts(report):
        reports = [earlier for earlier in reports if not _is_subtest(earlier)]
    reports.append(report)
    return reports


def counts(report: pytest.TestReport) -> bool:
    """Whether the report has one of pytest's outcomes, and not a plugin's such as `rerun`."""
    return report.passed or report.failed or report.skipped


def combine(test_id: str, reports: Sequence[pytest.TestReport], seconds: float) -> Result:
    reports = list(filter(counts, reports))
    properties = tuple(
        (str(n), str(v)) for n, v in (reports[-1].user_properties if reports else ())
    )
    if failures := [report for report in reports if report.failed]:
        parts = [
            _heading(report) + clipped(traceback_text(report), _SECTION_LIMIT)
            for report in failures
        ]
        if own_seeds := _first(reports, "seeds"):
            parts.append(f"--- Drawn for this process alone ---\n{own_seeds}")
        detail = "\n\n".join([*parts, *_sections(reports[-1])])
        result = Result(test_id, Outcome.FAILED, seconds, _message(failures[0]), detail, properties)
        mark = getattr(failures[0], "fingerprint", "")
        place = getattr(failures[0], "place", "")
        is_in_fixture = failures[0].when != "call" and not _is_subtest(failures[0])
        result = replace(result, fingerprint=mark, place=place, is_in_fixture=is_in_fixture)
        if torn_down := _first(failures, "torn_down"):
            own = [report for report in reports if not getattr(report, "is_innocent", False)]
            own_outcome = Outcome.FAILED if any(r.failed for r in own) else _outcome(own)[0]
            result = replace(result, torn_down=torn_down, own_outcome=own_outcome)
    else:
        outcome, message = _outcome(reports)
        result = Result(test_id, outcome, seconds, message[:_MESSAGE_LIMIT], "", properties)
    if any(hasattr(report, "is_renamed") for report in reports):
        result = replace(result, is_renamed=True)
    if any(hasattr(report, "is_on_host") for report in reports):
        result = replace(result, is_on_host=True)
    if use := _first(reports, "device_use"):
        result = replace(result, device_use=DeviceUse(use))
    file = _first(reports, "changed_file")
    seeds = _first(reports, "seeds")
    return replace(result, changed_file=file, seeds=seeds) if file or seeds else result


def _first(reports: Sequence[pytest.TestReport], attribute: str) -> str:
    for report in reports:
        value: str = getattr(report, attribute, "")
        if value:
            return value
    return ""


def fingerprint(error: BaseException, is_own: Callable[[str], bool]) -> tuple[str, str]:
    """Return a failure's fingerprint and its place.

    Messages vary, so the fingerprint is the error's type and the project's innermost line, as text.
    """
    frames = [(frame.f_code, line) for frame, line in walk_tb(error.__traceback__)]
    own = [frame for frame in frames if is_own(frame[0].co_filename)]
    frames = own or frames
    if not frames:
        return type(error).__name__, ""
    code, line = frames[-1]
    text = getline(code.co_filename, line or 0).strip()
    mark = f"{type(error).__name__} in {code.co_name}: {text}"
    return mark[:_MESSAGE_LIMIT], f"{code.co_filename}:{line}"


def failure_text(report: _Report) -> str:
    return "\n\n".join([clipped(report.longreprtext, _SECTION_LIMIT), *_sections(report)])


def skip_reason(report: _Report) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


def _outcome(reports: Sequence[pytest.TestReport]) -> tuple[Outcome, str]:
    reports = [report for report in reports if not _is_subtest(report)]
    called = [report for report in reports if report.when == "call" and report.passed]
    for report in reports:
        if hasattr(report, "wasxfail"):
            return Outcome.XFAILED if report.skipped else Outcome.XPASSED, str(report.wasxfail)
        if report.skipped:
            return Outcome.SKIPPED, skip_reason(report)
    if called:
        return Outcome.PASSED, ""
    return Outcome.NOT_RUN, "pytest never called it"


def _is_subtest(report: pytest.TestReport) -> bool:
    return type(report).__name__.lower() == "subtestreport"


def _heading(report: pytest.TestReport) -> str:
    if _is_subtest(report):
        return f"In subtest {report.head_line}:\n"
    return "" if report.when == "call" else f"In {report.when}:\n"


def _message(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).strip().splitlines() or [""]
    if not crash:
        line = next((x[1:] for x in lines if x.startswith("E ")), lines[-1])
        return line.strip()[:_MESSAGE_LIMIT]
    line = lines[0]
    if line.rstrip().endswith(":"):  # Such a line may introduce the error of another process.
        line = f"{line.rstrip()} " + error_line("\n".join(lines[1:]).strip())
    return line.strip()[:_MESSAGE_LIMIT]


def _sections(report: _Report) -> list[str]:
    # What was taken from the log includes what pytest captured and passed on to it.
    from_log = f"Captured {LOG_SECTION} "
    phases = [
        title.removeprefix(from_log) for title, _ in report.sections if title.startswith(from_log)
    ]
    repeats = {f"Captured {stream} {phase}" for stream in ("stdout", "stderr") for phase in phases}
    return [
        f"--- {title} ---\n{clipped(text.rstrip(), _SECTION_LIMIT)}"
        for title, text in report.sections
        if title not in repeats
    ]
