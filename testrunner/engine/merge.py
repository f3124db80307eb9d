"""One result from all the shards of a job."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError
from testrunner.history.database import History
from testrunner.history.record import RunRecord
from testrunner.model import MOST_SHARDS, ExitCode, Status
from testrunner.reporting import coverage, directory
from testrunner.reporting.console import Console
from testrunner.reporting.merging import Merger, Shard
from testrunner.reporting.output import Output
from testrunner.reporting.recorded import is_report, open_report, reports_in
from testrunner.settings.project import STATE_DIRECTORY


def merge(
    reports: Sequence[str], report_dir: str | None, junitxml: str | None, history: str | None
) -> ExitCode:
    output, state = report_dir and os.path.realpath(report_dir), Path.cwd() / STATE_DIRECTORY
    if output and output in map(os.path.realpath, reports) and is_report(output):
        raise UsageError("--report-dir would overwrite one of the reports that are being merged")
    shards = [Shard(name, *open_report(name)) for name in reports_in(reports)]
    # What an earlier merge left among them.
    shards = sorted((s for s in shards if not s.started.merged), key=lambda s: s.started.shard)
    if not shards:
        raise UsageError("these reports are merged ones; merge takes those of the shards")
    for shard in shards:
        if os.path.realpath(shard.name) == output:
            raise UsageError(f"--report-dir would overwrite {shard}")
        if not 1 <= shard.started.shard[0] <= shard.started.shard[1] <= MOST_SHARDS:
            raise UsageError(f"{shard.name}: there is no shard {shard.started.shard}")
    with directory.claimed(report_dir, state) as claimed:
        return _merge(shards, claimed, junitxml, History(history, state) if history else None)


def _merge(
    shards: list[Shard], report_dir: Path, junitxml: str | None, history: History | None
) -> ExitCode:
    with suppress(OSError):
        shutil.copyfile(Path(shards[0].name, directory.PLAN), report_dir / directory.PLAN)
    console = Console(Output(), verbosity=-1, slowest=None, shows_leaks=False)
    record = RunRecord()
    emit = events.broadcast(*directory.writers(report_dir, junitxml), console, record)
    emit(_joint_start(shards, report_dir))
    try:
        merger = Merger(shards, emit)
    except KeyError as error:
        raise UsageError(f"an {directory.EVENTS} speaks of {error}, which never began") from None
    if shortfall := _join_coverage(shards, report_dir, emit):
        emit(events.GateFailed(coverage.GATE, shortfall))
    is_empty = all(end.exit_code is ExitCode.NOTHING_SELECTED for end in merger.endings)
    exit_code = ExitCode.NOTHING_SELECTED if is_empty else ExitCode.PASSED
    exit_code = ExitCode.FAILED if merger.problems or shortfall else exit_code
    try:
        if history:
            timed = {file for shard in shards for file in shard.started.estimates}
            record.save(history, exit_code is ExitCode.PASSED, emit, timed)
    except UsageError as error:
        emit(events.Notice(str(error)))
    seconds = max([0.0, *(end.duration for end in merger.endings)])
    emit(events.RunFinished(Status.of(exit_code), exit_code, seconds))
    return exit_code


def _join_coverage(shards: list[Shard], report_dir: Path, emit: events.Consumer) -> str | None:
    parts = [Path(shard.name, directory.COVERAGE, directory.COVERAGE_DATA) for shard in shards]
    if missing := [str(s) for s, part in zip(shards, parts, strict=True) if not part.is_file()]:
        if len(missing) < len(shards):
            emit(events.Notice(f"there is no total coverage, since {missing[0]} measured none"))
        return None
    first = shards[0].started
    here = os.path.abspath(os.path.relpath(first.rootdir, first.cwd))
    here = first.rootdir if os.path.isdir(first.rootdir) else here
    places = dict.fromkeys([here, *(shard.started.rootdir for shard in shards)])
    return coverage.conclude(parts, report_dir, emit, is_whole=True, same_places=list(places))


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
