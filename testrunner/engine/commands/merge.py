"""Makes one result of all the shards of a job, or of all the runners of a build."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from testrunner import events
from testrunner.engine.commands.whole_job import WholeJob
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.fleet.connection import Server, checked_lease
from testrunner.fleet.stored_build import Record, wait_for_the_end
from testrunner.history import uses
from testrunner.history.database import History
from testrunner.history.record import RunRecord
from testrunner.model.results import ExitCode, Status
from testrunner.model.units import MOST_SHARDS
from testrunner.reporting import coverage, directory, layout
from testrunner.reporting.merging import Merger, Shard, disagreements
from testrunner.reporting.recorded import is_report, open_report, reports_in
from testrunner.reporting.text.console import Console
from testrunner.reporting.text.output import Output
from testrunner.settings.project import STATE_DIRECTORY
from testrunner.support.disk.files import read_object
from testrunner.support.records import frozen
from testrunner.support.source.working_tree import commit_of


@frozen
class Destination:
    report_dir: str | None
    junitxml: str | None
    history: str | None


def merge(reports: Sequence[str], destination: Destination, request: Request | None) -> ExitCode:
    """The `request` is for the session that judges the whole job. Without one, none is started."""
    output = destination.report_dir and os.path.realpath(destination.report_dir)
    if output and output in map(os.path.realpath, reports) and is_report(output):
        raise UsageError("--report-dir would overwrite one of the reports that are being merged")
    shards = [Shard(name, *open_report(name)) for name in reports_in(reports)]
    # An earlier merge may have left its own report among them.
    shards = sorted((s for s in shards if not s.started.merged), key=lambda s: s.started.shard)
    if not shards:
        raise UsageError("these reports are merged ones; merge takes those of the shards")
    for shard in shards:
        if shard.started.build:
            raise UsageError(
                f"{shard.name} is of a runner in build {shard.started.build}, and only the queue "
                "knows which of its results count; use merge --queue URL --build ID"
            )
        if os.path.realpath(shard.name) == output:
            raise UsageError(f"--report-dir would overwrite {shard}")
        if not 1 <= shard.started.shard[0] <= shard.started.shard[1] <= MOST_SHARDS:
            raise UsageError(f"{shard.name}: there is no shard {shard.started.shard}")
    state, inputs = Path.cwd() / STATE_DIRECTORY, [shard.name for shard in shards]
    with directory.claimed(destination.report_dir, state, inputs) as report_dir:
        with suppress(OSError):
            shutil.copyfile(Path(shards[0].name, layout.PLAN), report_dir / layout.PLAN)
        report = _Report(shards, report_dir, destination, request)
        try:
            merger = report.join(disagreements(shards))
        except KeyError as error:
            text = f"an {layout.EVENTS} speaks of {error}, which never began"
            raise UsageError(text) from None
        parts = [Path(shard.name, layout.COVERAGE, layout.COVERAGE_DATA) for shard in shards]
        missing = [str(s) for s, part in zip(shards, parts, strict=True) if not part.is_file()]
        if not missing or merger.coverage_limit:
            report.join_coverage([part for part in parts if part.is_file()], merger.coverage_limit)
        elif len(missing) < len(shards):
            text = f"there is no total coverage, since {missing[0]} measured none"
            report.emit(events.Notice(text))
        timed = (file for shard in shards for file in shard.started.estimates)
        return report.finish(merger, timed, max([0.0, *(end.duration for end in merger.endings)]))


def merge_build(
    url: str, build: str, lease: float | None, destination: Destination, request: Request | None
) -> ExitCode:
    checked_lease(lease)
    claim = directory.claimed(destination.report_dir, Path.cwd() / STATE_DIRECTORY)
    with closing(Server(url, build)) as server, claim as report_dir:
        status = wait_for_the_end(server, lease, lambda s: Output().line(s, label="Waiting: "))
        record = Record(server, status)
        if not record.shards:
            raise UsageError(f"no runner of build {build} is alive, and none has reported anything")
        (report_dir / layout.PLAN).write_text(record.header.plan + "\n")
        report = _Report(record.shards, report_dir, destination, request)
        for note in record.notes:
            report.emit(events.Notice(note))
        with server.reading("its events"):
            problems = [*_of_another_commit(record, build), *record.problems]
            merger = report.join(problems, record.expected)
        with TemporaryDirectory(prefix="testrunner-") as scratch:
            for number, data in enumerate(record.coverage()):
                Path(scratch, str(number)).write_bytes(data)
            if (parts := list(Path(scratch).iterdir())) or merger.coverage_limit:
                report.join_coverage(parts, merger.coverage_limit)
        return report.finish(merger, (unit.file for unit in record.units), record.seconds)


def _of_another_commit(record: Record, build: str) -> Iterator[str]:
    """Reports a reused build id, if this is a checkout of the suite at another commit."""
    first, theirs = record.shards[0].started, record.header.premises["commits"]
    root = Path(os.path.relpath(first.rootdir, first.cwd))
    has_suite = any((root / unit.file).exists() for unit in record.units)
    if has_suite and theirs != "none" and (ours := commit_of(Path.cwd())) and ours != theirs:
        yield (
            f"build {build} ran at {theirs[:12]}, and this checkout is at {ours[:12]}; "
            "give each commit a --build id of its own"
        )


class _Report:
    def __init__(
        self,
        shards: list[Shard],
        report_dir: Path,
        destination: Destination,
        request: Request | None,
    ) -> None:
        self._shards, self._directory, self._history = shards, report_dir, destination.history
        self._request = request
        self._is_refused = False  # A check of the job as a whole has failed.
        self._record = RunRecord()
        console = Console(Output(), verbosity=-1, slowest=None, shows_leaks=False)
        files = directory.writers(report_dir, destination.junitxml)
        self.emit = events.broadcast(*files, console, self._record)
        self.emit(_joint_start(shards, report_dir))

    def join(self, problems: Iterable[str], expected: Iterable[str] = ()) -> Merger:
        if self._request is None:
            merger = Merger(self._shards, self.emit, problems, expected)
        else:
            with TemporaryDirectory(prefix="testrunner-") as scratch:
                job = WholeJob(self._request, Path(scratch), self.emit)
                shards = list(map(job.listening_to, self._shards))
                merger = Merger(shards, self.emit, problems, expected)
                # No hook can make a job pass that has failed.
                if not merger.problems and (reason := job.judge(merger.objections)):
                    self._refuse(events.SESSION_GATE, reason)
        merger.conclude()
        return merger

    def join_coverage(self, parts: Sequence[Path], limit: events.CoverageLimit | None) -> None:
        first = self._shards[0].started
        here = os.path.abspath(os.path.relpath(first.rootdir, first.cwd))
        if os.path.isdir(first.rootdir):
            here = first.rootdir
        places = list(dict.fromkeys([here, *(shard.started.rootdir for shard in self._shards)]))
        shortfall = coverage.conclude(
            parts, self._directory, self.emit, is_whole=True, same_places=places, limit=limit
        )
        if shortfall:
            self._refuse(coverage.GATE, shortfall)

    def _refuse(self, gate: str, reason: str) -> None:
        self._is_refused = True
        self.emit(events.GateFailed(gate, reason))

    def finish(self, merger: Merger, timed: Iterable[str], seconds: float) -> ExitCode:
        is_empty = all(end.exit_code is ExitCode.NOTHING_SELECTED for end in merger.endings)
        if merger.problems or self._is_refused:
            exit_code = ExitCode.FAILED
        elif is_empty:
            exit_code = ExitCode.NOTHING_SELECTED
        else:
            exit_code = ExitCode.PASSED
        try:
            if self._history:
                history = History(self._history, Path.cwd() / STATE_DIRECTORY)
                self._record.save(history, exit_code is ExitCode.PASSED, self.emit, set(timed))
                uses.save(history, _joined_uses(self._shards))
        except UsageError as error:
            self.emit(events.Notice(str(error)))
        self.emit(events.RunFinished(Status.of(exit_code), exit_code, seconds))
        return exit_code


def _joined_uses(shards: list[Shard]) -> list[uses.Use]:
    """Joins the records of the files for which every shard that had a part has one."""
    paths = [os.path.join(shard.name, layout.USES) for shard in shards]
    if len(shards) < shards[0].started.shard[1] or not all(map(os.path.isfile, paths)):
        return []
    joined: dict[str, uses.Use] = {}
    lacking: set[str] = set()
    for shard, path in zip(shards, paths, strict=True):
        found = uses.from_document(read_object(path, "a record of what tests use"), path)
        lacking |= shard.started.estimates.keys() - {use.file for use in found}
        joined.update({use.file: joined.get(use.file, use).joined(use) for use in found})
    return [use for file, use in joined.items() if file not in lacking]


def _joint_start(shards: list[Shard], report_dir: Path) -> events.RunStarted:
    first = shards[0].started
    files = [events.MERGE, *(file for shard in shards for file in shard.started.estimates)]
    narrowed = (file for shard in shards for file in shard.started.narrowed_files)
    return replace(
        first,
        shard=(1, 1),
        estimates=dict.fromkeys(files, 0.0),
        report_dir=str(report_dir),
        narrowed_files=tuple(dict.fromkeys(narrowed)),
        merged=len(shards),
        repro="",
        runner="",
        is_partial=first.is_partial and not first.build,
        key="+".join(shard.started.key for shard in shards),
    )
