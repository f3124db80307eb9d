"""Joins the coverage that workers or shards have measured."""

import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.errors import UsageError
from testrunner.reporting.directory import COVERAGE, COVERAGE_DATA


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
) -> None:
    """Only the whole of a job gets a total and pages. `same_places` begins with the one here."""
    require_coverage()
    library, directory = import_module("coverage"), report_dir / COVERAGE
    directory.mkdir(exist_ok=True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            total = _combine(library, parts, directory, same_places, is_whole)
    except library.CoverageException as error:
        emit(events.Notice(f"coverage: {error}"))
    else:
        if total is not None:
            emit(events.CoverageMeasured(round(total, 2)))


def _combine(
    library: Any, parts: Sequence[Path], directory: Path, places: Sequence[str], is_whole: bool
) -> float | None:
    coverage = library.Coverage(data_file=str(directory / COVERAGE_DATA), messages=False)
    if len(places) > 1:
        coverage.set_option("paths", {**coverage.get_option("paths"), "shards": list(places)})
    coverage.combine(list(map(str, parts)), keep=True)
    coverage.save()
    if not is_whole:
        return None
    coverage.xml_report(outfile=str(directory / "coverage.xml"), ignore_errors=True)
    return float(coverage.html_report(directory=str(directory / "html"), ignore_errors=True))
