"""`--coverage`: telling the workers, and joining what they and the shards measured."""

import os
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.cli.arguments import Request
from testrunner.errors import UsageError
from testrunner.protocol import Layer, Measuring
from testrunner.reporting.directory import COVERAGE
from testrunner.settings.model import Settings

# Not hidden, as coverage.py would have it: CI systems leave such files out of their artifacts.
DATA = "data"


def measuring(request: Request, settings: Settings, scratch: Path) -> Measuring | None:
    if not (settings.coverage or request.flags.coverage_source):
        return None
    if request.command not in ("run", "repro") or not request.runs_tests:
        return None
    _require_coverage()
    (parts := scratch / "coverage").mkdir()
    source = (
        os.path.abspath(s) if os.path.isdir(s) and s != "torch" else s
        for s in settings.coverage_source
    )
    return Measuring(str(parts / DATA), tuple(source))


def _require_coverage() -> None:
    if not find_spec("coverage"):
        raise UsageError("coverage needs coverage.py; install it with: pip install coverage")


def certain_layers(layers: tuple[Layer, ...], wanted: Measuring | None) -> tuple[Layer, ...]:
    """What is preloaded on a guess must not count as covered."""
    if not wanted or not any(name.partition(".")[0] == "torch" for name in wanted.source):
        return layers
    return tuple(replace(x, dependencies_of=()) for x in layers if x.module != "torch._dynamo")


def conclude(
    parts: Sequence[Path],
    report_dir: Path,
    emit: events.Consumer,
    *,
    is_whole: bool,
    same_places: Sequence[str] = (),
) -> None:
    """Only the whole of a job gets a total and pages. `same_places` begins with the one here."""
    _require_coverage()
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
    coverage = library.Coverage(data_file=str(directory / DATA), messages=False)
    if len(places) > 1:
        coverage.set_option("paths", {**coverage.get_option("paths"), "shards": list(places)})
    coverage.combine(list(map(str, parts)), keep=True)
    coverage.save()
    if not is_whole:
        return None
    coverage.xml_report(outfile=str(directory / "coverage.xml"), ignore_errors=True)
    return float(coverage.html_report(directory=str(directory / "html"), ignore_errors=True))


def leave_as_upstream(report_dir: Path, root: Path) -> None:
    """PyTorch's CI calls the runner many times, and reads the sum in `test/.coverage`."""
    data, pages = report_dir / COVERAGE / DATA, report_dir / COVERAGE / "html"
    coverage = import_module("coverage").Coverage(data_file=str(root / ".coverage"), messages=False)
    if os.environ.get("PYTORCH_COLLECT_COVERAGE"):
        coverage.load()
    coverage.combine([str(data)] * data.exists() or [str(data.parent)], keep=True)
    coverage.save()
    if pages.is_dir():
        shutil.copytree(pages, root / "htmlcov", dirs_exist_ok=True)
