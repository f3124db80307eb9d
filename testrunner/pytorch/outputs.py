"""All that `run_test.py` prints and leaves behind for PyTorch's CI."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator, Sequence
from importlib import import_module
from pathlib import Path

from testrunner import events
from testrunner.discovery.suite import Suite
from testrunner.model.units import Unit
from testrunner.protocol.with_script import REPORT_SOURCE, Ranked
from testrunner.pytorch import ci_files, ci_variables
from testrunner.pytorch.junit import UpstreamJUnit
from testrunner.pytorch.log_lines import ClassifierLines, WorkerLogs
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.reporting.layout import COVERAGE, COVERAGE_DATA, COVERAGE_PAGES
from testrunner.support.notices import say


class Outputs:
    def __init__(self, options: UpstreamOptions, suite: Suite) -> None:
        # These are the files that target determination has kept and dropped.
        self.kept: list[Ranked] = []
        self.dropped: list[Ranked] = []
        self._options = options
        self._suite = suite
        self._labels: dict[tuple[str, object], str] = {}

    def label(self, everything: Sequence[Unit]) -> None:
        parts: dict[str, list[Unit]] = {}
        for unit in everything:
            parts.setdefault(unit.file, []).append(unit)
        for file, units in parts.items():
            for index, unit in enumerate(units, 1):
                self._labels[file, unit.part] = f"{self._suite.name_of(file)} {index}/{len(units)}"

    def print_plan(self, units: Sequence[Unit], seconds: float) -> None:
        order = sorted(
            units, key=lambda unit: (-unit.launch.priority, self._suite.name_of(unit.file))
        )
        shown = {self._labels[unit.file, unit.part]: unit.serial for unit in order}
        dropped = {f"{entry} 1/1": False for entry in self.dropped}
        for title, labels, minutes in (
            ("tests to run", shown, seconds / 60),
            ("excluded", dropped, 0),
        ):
            say(f"Name: {title} (est. time: {minutes:.2f}min)")
            for kind, is_serial in (("Serial", True), ("Parallel", False)):
                lines = [f"    {label}" for label in labels if labels[label] is is_serial]
                say("\n".join([f"  {kind} tests ({len(lines)}):", *lines]))

    def consumers(self, units: Sequence[Unit]) -> Iterator[events.Consumer]:
        options = self._options
        reports = self._suite.root / "test-reports"
        is_ci = ci_variables.is_ci()
        pipes_logs = "--pipe-logs" in options
        # The sanity check's failure must not reach whatever reads the artifacts.
        unseen = {unit.file for unit in units if unit.launch.must_fail}
        if is_ci or pipes_logs:
            reports.mkdir(exist_ok=True)
            logs = WorkerLogs(self._label, reports if pipes_logs else None)
            yield _without(logs, unseen)
        if is_ci or options.save_xml is not None:
            # In CI, a handler writes JUnit files of its own.
            handled = {unit.file for unit in units if unit.launch.handler and is_ci}
            yield _without(self._junit(units, reports), unseen | handled)
        if is_ci or not sys.stderr.isatty():
            yield ClassifierLines(self._label)
        if is_ci:
            ci_files.write_exclusions(reports, self.kept, self.dropped)
            yield ci_files.FailuresForRanking(
                self._suite.rootdir / ".pytest_cache", self._suite.name_of
            )
        path = os.getenv("PYTORCH_MULTIGPU_SELECTION_COUNT_FILE")
        if options.multigpu_min_gpus and path:
            yield ci_files.SelectionCounts(path)

    def _junit(self, units: Sequence[Unit], reports: Path) -> UpstreamJUnit:
        variables = {unit.key: {**os.environ, **dict(unit.launch.variables)} for unit in units}

        def place(file: str, variant: str) -> Path:
            source = variables[file, variant].get(REPORT_SOURCE, "python-pytest")
            if self._options.save_xml:
                return self._suite.root / self._options.save_xml
            return reports / source

        return UpstreamJUnit(self._suite.name_of, place)

    def _label(self, started: events.UnitStarted) -> str:
        return self._labels.get(
            (started.file, started.part), f"{self._suite.name_of(started.file)} 1/1"
        )


def _without(consume: events.Consumer, files: Collection[str]) -> events.Consumer:
    hidden: set[int] = set()

    def filtered(event: events.Event) -> None:
        if isinstance(event, events.UnitStarted) and event.file in files:
            hidden.add(event.unit)
        if getattr(event, "unit", None) not in hidden:
            consume(event)

    return filtered


def add_coverage(report_dir: Path, root: Path) -> None:
    """PyTorch's CI calls the runner many times, and reads the sum in `test/.coverage`."""
    data = report_dir / COVERAGE / COVERAGE_DATA
    pages = report_dir / COVERAGE / COVERAGE_PAGES
    coverage = import_module("coverage").Coverage(data_file=str(root / ".coverage"), messages=False)
    if ci_variables.sums_coverage():
        coverage.load()
    coverage.combine([str(data if data.exists() else data.parent)], keep=True)
    coverage.save()
    if pages.is_dir():
        shutil.copytree(pages, root / "htmlcov", dirs_exist_ok=True)
