"""Makes the job's units: one for each file that the request leaves in."""

import os
from collections.abc import Callable
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.cli.discover import Discovered
from testrunner.discovery import declarations
from testrunner.discovery.suite import Suite, pick
from testrunner.errors import UsageError
from testrunner.metadata import Isolation
from testrunner.model import Unit
from testrunner.planning import durations
from testrunner.pytorch import checkout
from testrunner.settings.model import Settings
from testrunner.settings.project import Project
from testrunner.source_text import read_source


def make_units(
    request: Request,
    project: Project,
    settings: Settings,
    found: Discovered,
    notify: Callable[[str], None],
) -> list[Unit]:
    suite, flags = found.suite, request.flags
    picks = pick(suite, found.targets, flags.include, flags.exclude, settings.exclude)
    times = _read_times(project, settings, notify)
    mistakes: list[str] = []
    guesses, known, as_main = {}, {}, {}
    for file in picks:
        source = read_source(str(file))
        mistakes += declarations.mistakes(_shown(file), source)
        file_id = suite.file_id(file)
        guesses[file_id] = durations.guess(source)
        known[file_id] = times.get(suite.name(file), times.get(file_id.removesuffix(".py")))
        as_main[file_id] = project.is_pytorch and checkout.runs_as_main(source)
    if mistakes:
        raise UsageError("\n       ".join(mistakes))
    if times and picks and all(seconds is None for seconds in known.values()):
        notify("the durations name none of these files, so they are split evenly")
    if handled := sorted(found.handled_names.intersection(map(suite.name, picks))):
        notify(
            f"run as ordinary serial files, without run_test.py's handlers: {', '.join(handled)}"
        )
    estimates = durations.estimates(known, guesses)
    return [
        Unit(
            file=(file_id := suite.file_id(file)),
            select=select,
            serial=suite.name(file) in found.serial_names or suite.matches(file, settings.serial),
            as_main=as_main[file_id],
            estimate=estimates[file_id],
            isolation=_isolation(settings, suite, file),
        )
        for file, select in picks.items()
    ]


def _isolation(settings: Settings, suite: Suite, file: Path) -> Isolation:
    matches = (level for files, level in reversed(settings.isolate) if suite.matches(file, [files]))
    return next(matches, settings.isolation)


def times_file(project: Project, settings: Settings) -> str | None:
    usual = project.is_pytorch and checkout.usual_test_times(project.root)
    return settings.test_times or (str(usual) if usual else None)


def _read_times(
    project: Project, settings: Settings, notify: Callable[[str], None]
) -> dict[str, float]:
    path = times_file(project, settings)
    if path and not os.path.exists(path):
        notify(f"there is no durations file {path}, so files are split evenly")
        return {}
    return durations.read_test_times(path, os.environ) if path else {}


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
