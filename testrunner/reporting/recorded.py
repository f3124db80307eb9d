"""An earlier run, read back from its report directory."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.model.results import Result
from testrunner.reporting import layout
from testrunner.reporting.event_log import read_events
from testrunner.support.wording import suggestion


@dataclass
class RecordedUnit:
    started: events.UnitStarted
    collected: list[str] = field(default_factory=list)
    order: list[str] = field(default_factory=list)  # The tests that began in its worker.
    has_error: bool = False

    def file_of(self, test: str) -> str:
        return TestId.parse(test).file if self.started.files else self.started.file


@dataclass
class RecordedRun:
    directory: Path
    started: events.RunStarted
    units: dict[int, RecordedUnit] = field(default_factory=dict)
    failures: dict[str, Result] = field(default_factory=dict)
    judged: dict[str, events.TestJudged] = field(default_factory=dict)

    def pieces_of(self, first: RecordedUnit) -> list[tuple[RecordedUnit, list[str]]]:
        """Return the workers that shared a unit, with their tests. The first has the rest."""

        def key(unit: RecordedUnit) -> object:
            return unit.started.file, unit.started.variant, unit.started.part

        own = set(first.collected)
        others = [
            (unit, unit.order)
            for unit in self.units.values()
            if unit.started.is_piece and key(unit) == key(first) and own.intersection(unit.order)
        ]
        taken = {test for _, tests in others for test in tests}
        return [(first, [test for test in first.collected if test not in taken]), *others]

    def find(self, wanted: str) -> tuple[RecordedUnit, str]:
        """Find a test by its id, or by a path that ends as the id's does."""
        path, inner = TestId.parse(wanted)
        ran = {test: unit for unit in self.units.values() for test in unit.order}
        if wanted in ran:
            return ran[wanted], wanted
        path = "/" + Path(path).as_posix()
        matches = []
        for test, unit in ran.items():
            if TestId.parse(test).name == inner:
                file = f"/{unit.file_of(test)}"
                if path.endswith(file) or file.endswith(path):
                    matches.append(test)
        if len(matches) != 1:
            hint = suggestion(wanted, matches or ran)
            raise UsageError(f"{wanted} is not a test that ran in {self.directory}{hint}")
        return ran[matches[0]], matches[0]


def open_report(report_dir: str) -> tuple[events.RunStarted, Iterator[events.Event]]:
    path = Path(report_dir, layout.EVENTS)
    if not is_report(report_dir):
        raise UsageError(f"{report_dir}: this is no report directory; it has no {layout.EVENTS}")
    stream = read_events(path)
    if not isinstance(first := next(stream, None), events.RunStarted):
        raise UsageError(f"{path}:1: it does not begin with the start of a run")
    return first, stream


def read_run(report_dir: str) -> RecordedRun:
    first, stream = open_report(report_dir)
    run = RecordedRun(Path(report_dir), first)
    for event in stream:
        match event:
            case events.UnitStarted(unit) if 1 <= event.part.slice[0] <= event.part.slice[1]:
                run.units[unit] = RecordedUnit(event)
            case events.UnitCollected(unit, tests) if unit in run.units:
                run.units[unit].collected += tests
            case events.TestStarted(unit, test_id) if unit in run.units:
                run.units[unit].order.append(test_id)
            case events.UnitFinished(unit, error=str()) if unit in run.units:
                run.units[unit].has_error = True
            case events.TestFinished(result=result) | events.TestRetried(result=result):
                if result.outcome.is_failure:
                    run.failures.setdefault(result.id, result)
            case events.TestJudged(id=test_id):
                run.judged[test_id] = event
    return run


def is_report(path: str) -> bool:
    return Path(path, layout.EVENTS).is_file()


def reports_in(paths: Iterable[str]) -> list[str]:
    """Return the reports at or below the paths, as downloaded artifacts lie side by side."""
    found = []
    for given in paths:
        inside = [] if is_report(given) else sorted(Path(given).rglob(layout.EVENTS))
        found += [str(path.parent) for path in inside] or [os.path.normpath(given)]
    return list(dict.fromkeys(found))


def distinct_runs(report_dirs: Iterable[str]) -> dict[str, events.RunStarted]:
    """Return the runs by directory, without the shards whose merged run is among them."""
    starts = {directory: open_report(directory)[0] for directory in report_dirs}
    merged = {key for run in starts.values() if run.merged for key in run.key.split("+")}
    return {name: run for name, run in starts.items() if run.merged or run.key not in merged}
