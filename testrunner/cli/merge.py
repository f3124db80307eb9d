"""`merge`: one result from all the shards of a job."""

import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.cli import coverage
from testrunner.cli.arguments import Request
from testrunner.cli.flags import MOST_SHARDS
from testrunner.cli.reports import report_files
from testrunner.errors import UsageError
from testrunner.model import ExitCode, Status
from testrunner.reporting import directory
from testrunner.reporting.chronicle import Chronicle
from testrunner.reporting.console import Console
from testrunner.reporting.history import History, Timekeeper
from testrunner.reporting.merging import Merger, Shard
from testrunner.reporting.output import PlainOutput
from testrunner.reporting.progress import Progress
from testrunner.reporting.recorded import open_run


def execute(request: Request) -> ExitCode:
    flags = request.flags
    output = flags.report_dir and os.path.realpath(flags.report_dir)
    if output in map(os.path.realpath, flags.reports) and _is_report(Path(output)):
        raise UsageError("--report-dir would overwrite one of the reports that are being merged")
    names = dict.fromkeys(name for given in flags.reports for name in reports_in(given))
    shards = [Shard(name, *open_run(name)) for name in names]
    # What an earlier merge left among them.
    shards = sorted((s for s in shards if not s.started.merged), key=lambda s: s.started.shard)
    if not shards:
        raise UsageError("these reports are merged ones; merge takes those of the shards")
    for shard in shards:
        if os.path.realpath(shard.name) == output:
            raise UsageError(f"--report-dir would overwrite {shard}")
        if not 1 <= shard.started.shard[0] <= shard.started.shard[1] <= MOST_SHARDS:
            raise UsageError(f"{shard.name}: there is no shard {shard.started.shard}")
    with directory.claimed(flags.report_dir, directory.state_directory(Path.cwd())) as report_dir:
        return _merge(request, shards, report_dir)


def _merge(request: Request, shards: list[Shard], report_dir: Path) -> ExitCode:
    flags = request.flags
    with suppress(OSError):
        shutil.copyfile(Path(shards[0].name, directory.PLAN), report_dir / directory.PLAN)
    progress = Progress()
    console = Console(PlainOutput(), progress, verbosity=-1, slowest=None, shows_leaks=False)
    chronicle, timekeeper = Chronicle(), Timekeeper()
    historians = (chronicle, timekeeper) if flags.history else ()
    emit = events.broadcast(
        *report_files(report_dir, flags.junitxml), progress, console, *historians
    )
    emit(_joint_start(shards, report_dir))
    try:
        merger = Merger(shards, emit)
    except KeyError as error:
        raise UsageError(f"an {directory.EVENTS} speaks of {error}, which never began") from None
    for problem in merger.problems:
        emit(events.UnitFinished(next(merger.numbers), events.MERGE, error=problem))
    _join_coverage(shards, report_dir, emit)
    exit_code = ExitCode.FAILED if merger.problems else ExitCode.PASSED
    if not merger.problems and all(
        e.exit_code is ExitCode.NOTHING_SELECTED for e in merger.endings
    ):
        exit_code = ExitCode.NOTHING_SELECTED
    status = Status.PASSED if exit_code is ExitCode.PASSED else Status.FAILED
    if flags.history:
        history = History(Path(flags.history))
        try:
            if chronicle.save(history, status is Status.PASSED, emit):
                history.add(shards[0].started.job.name, timekeeper.times())
        except UsageError as error:
            emit(events.Notice(str(error)))
    emit(events.RunFinished(status, exit_code, max([0.0, *(e.duration for e in merger.endings)])))
    return exit_code


def _join_coverage(shards: list[Shard], report_dir: Path, emit: events.Consumer) -> None:
    parts = [Path(shard.name, directory.COVERAGE, coverage.DATA) for shard in shards]
    if missing := [str(s) for s, part in zip(shards, parts, strict=True) if not part.is_file()]:
        if len(missing) < len(shards):
            emit(events.Notice(f"there is no total coverage, since {missing[0]} measured none"))
        return
    first = shards[0].started
    here = os.path.abspath(os.path.relpath(first.rootdir, first.cwd))
    here = first.rootdir if os.path.isdir(first.rootdir) else here
    places = dict.fromkeys([here, *(shard.started.rootdir for shard in shards)])
    coverage.conclude(parts, report_dir, emit, is_whole=True, same_places=list(places))


def _is_report(path: Path) -> bool:
    return (path / directory.EVENTS).is_file()


def reports_in(given: str) -> list[str]:
    """Downloaded artifacts lie side by side in one directory."""
    inside = [] if _is_report(Path(given)) else sorted(Path(given).rglob(directory.EVENTS))
    return [str(path.parent) for path in inside] or [os.path.normpath(given)]


def _joint_start(shards: list[Shard], report_dir: Path) -> events.RunStarted:
    first = shards[0].started
    files = [events.MERGE, *(file for shard in shards for file in shard.started.estimates)]
    return replace(
        first,
        shard=(1, 1),
        estimates=dict.fromkeys(files, 0.0),
        report_dir=str(report_dir),
        merged=len(shards),
        repro="",
        key="+".join(shard.started.key for shard in shards),
    )
