"""Joins the coverage that workers or shards have measured."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.errors import UsageError
from testrunner.reporting.layout import COVERAGE, COVERAGE_DATA, COVERAGE_PAGES, COVERAGE_XML
from testrunner.support.source.working_tree import git

GATE = "coverage"


def require_coverage() -> None:
    if not find_spec("coverage"):
        raise UsageError("coverage needs coverage.py; install it with: pip install coverage")


def conclude(
    parts: Sequence[Path],
    report_dir: Path,
    emit: events.Consumer,
    *,
    is_whole: bool,
    same_places: Sequence[str] = (),
    limit: events.CoverageLimit | None = None,
) -> str | None:
    """Combine the `parts`. Only the whole of a job gets a total and pages.

    `same_places` are paths of one checkout on several machines, beginning with the local one.
    Returns how the total falls short of the `limit`, or else of the configuration's `fail_under`.
    """
    require_coverage()
    library = import_module("coverage")
    directory = report_dir / COVERAGE
    least = limit.least if limit else 0.0
    directory.mkdir(exist_ok=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = str(directory / COVERAGE_DATA)
            coverage = library.Coverage(data_file=data, config_file=_config(limit), messages=False)
            if limit:
                coverage.set_option("report:fail_under", limit.least)
                coverage.set_option("report:precision", limit.precision)
            least = coverage.get_option("report:fail_under") if is_whole else 0.0
            _combine(coverage, parts, same_places)
            if not is_whole:
                return None
            coverage.xml_report(outfile=str(directory / COVERAGE_XML), ignore_errors=True)
            total = coverage.html_report(
                directory=str(directory / COVERAGE_PAGES), ignore_errors=True
            )
    except library.CoverageException as error:
        emit(events.Notice(f"coverage: {error}"))
        return f"there is no total, and fail_under is {least:g}" if least else None
    emit(events.CoverageMeasured(round(total, 2)))
    is_short = import_module("coverage.results").should_fail_under
    if is_short(total, least, coverage.get_option("report:precision")):
        return f"the total of {total:.2f}% is less than fail_under, which is {least:g}"
    return None


def _config(limit: events.CoverageLimit | None) -> str | bool:
    """Return coverage.py's `config_file`, where True means the usual one.

    Any other file may name plugins, so it is used only if this checkout tracks it.
    """
    name = limit.config_file if limit else ""
    return name if name and git(Path.cwd(), "ls-files", "--", f":(literal){name}") else True


def _combine(coverage: Any, parts: Sequence[Path], places: Sequence[str]) -> None:
    if len(places) > 1:
        coverage.set_option("paths", {**coverage.get_option("paths"), "shards": list(places)})
    coverage.combine(list(map(str, parts)), keep=True)
    coverage.save()
