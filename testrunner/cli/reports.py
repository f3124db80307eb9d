"""Opens a run's event stream, with all that consumes it."""

import os
import shlex
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from testrunner import events
from testrunner.cli.reruns import as_shown, recipe_of, rerun_command
from testrunner.cli.session import Notices, Session
from testrunner.cli.times import writable_history
from testrunner.codec import to_json
from testrunner.commands import from_cwd
from testrunner.errors import UsageError
from testrunner.markup import command_fence
from testrunner.model import ExitCode, Status, Unit
from testrunner.pytorch.environment import pipes_logs
from testrunner.reporting import directory
from testrunner.reporting.chronicle import Chronicle
from testrunner.reporting.console import Console
from testrunner.reporting.event_log import EventLog
from testrunner.reporting.junit import JUnitFile
from testrunner.reporting.output import Output, PlainOutput
from testrunner.reporting.progress import Progress
from testrunner.reporting.results import ResultsFile
from testrunner.working_tree import describe_tree

_TIMED = (events.UnitStarted, events.UnitFinished, events.TestJudged)
_STATUSES = {ExitCode.PASSED: Status.PASSED, ExitCode.INTERRUPTED: Status.INTERRUPTED}


@dataclass(frozen=True)
class Report:
    directory: Path
    emit: events.Consumer
    start: float

    @property
    def logs(self) -> Path:
        return self.directory / directory.LOGS

    def finish(self, exit_code: ExitCode) -> None:
        status = _STATUSES.get(exit_code, Status.FAILED)
        self.emit(events.RunFinished(status, exit_code, round(time.monotonic() - self.start, 3)))


@contextmanager
def open_report(
    session: Session,
    units: Sequence[Unit],
    notify: Notices,
    more: Sequence[events.Consumer],
    start: float,
) -> Iterator[Report]:
    """From here on, notices are events, and those from before are said again as such."""
    with ExitStack() as cleanup:
        state = directory.state_directory(session.project.home)
        report_dir = cleanup.enter_context(
            directory.claimed(session.request.flags.report_dir, state)
        )
        (report_dir / directory.PLAN).write_text(to_json(session.plan.document()) + "\n")
        surveyed = session.discovered.surveyed
        junit_copy = session.request.flags.junitxml or (surveyed.junit_xml if surveyed else None)
        consumers = (
            *report_files(report_dir, junit_copy),
            *_console(session, notify, cleanup),
            *more,
        )
        emit = _timed(events.broadcast(*consumers), start)
        emit(_run_started(session, units, report_dir))
        notify.sink = lambda text: emit(events.Notice(text))
        cleanup.callback(notify.hold)
        for text in notify.said:
            notify.sink(text)
        yield Report(report_dir, emit, start)


def _timed(consume: events.Consumer, start: float) -> events.Consumer:
    def emit(event: events.Event) -> None:
        if isinstance(event, _TIMED):
            event = replace(event, at=round(time.monotonic() - start, 3))
        consume(event)

    return emit


def keep_outcomes(
    session: Session, chronicle: Chronicle, is_green: bool, report: Report, notify: Notices
) -> None:
    try:
        chronicle.save(writable_history(session.project, session.settings), is_green, report.emit)
    except (UsageError, OSError) as error:
        notify(str(error))


def report_files(report_dir: Path, junit_copy: str | None) -> list[events.Consumer]:
    copy = None
    if junit_copy:
        copy = Path(os.path.abspath(os.path.expanduser(junit_copy)))
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(b"")
        except OSError as error:
            raise UsageError(
                f"cannot write the JUnit report {junit_copy}: {error.strerror}"
            ) from None
    return [
        EventLog(report_dir / directory.EVENTS),
        ResultsFile(report_dir / directory.RESULTS),
        JUnitFile(report_dir / directory.JUNIT, copy),
    ]


def _console(session: Session, notify: Notices, cleanup: ExitStack) -> list[events.Consumer]:
    request, progress = session.request, Progress()
    if request.command == "compare":
        return []
    output: Output = PlainOutput()
    if request.is_interactive and (fence := command_fence()):
        # The tests print straight to the log.
        print(fence[0], flush=True)
        cleanup.callback(print, f"\n{fence[1]}", flush=True)
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    if is_terminal and not (request.is_interactive or command_fence()):
        try:
            from testrunner.reporting.terminal import TerminalOutput
        except ImportError:
            notify("there is no progress bar, since rich is missing: pip install rich")
        else:
            output = TerminalOutput(progress)
    cleanup.callback(output.stop_progress)  # An error must not leave the cursor hidden.
    # PyTorch's CI always asks for a line for each test, and means its log files.
    is_piped = session.project.is_pytorch and pipes_logs(request.flags)
    verbosity = request.flags.verbose * (not is_piped) - request.flags.quiet
    shows_leaks = session.settings.on_leak != "ignore" and verbosity >= 0
    shown = partial(as_shown, session)
    return [
        progress,
        Console(output, progress, verbosity, request.flags.durations, shows_leaks, shown),
    ]


def _is_partial(session: Session, units: Sequence[Unit]) -> bool:
    if session.request.command == "repro":
        return bool(session.request.flags.until)
    return len(units) < len(session.units) or any(unit.tests for unit in units)


def _run_started(session: Session, units: Sequence[Unit], report_dir: Path) -> events.RunStarted:
    request, cwd = session.request, os.getcwd()
    estimates: defaultdict[str, float] = defaultdict(float)
    for unit in units:
        estimates[unit.file] += unit.estimate
    parts = Counter(unit.file for unit in units)
    return events.RunStarted(
        job=session.plan.job,
        shard=tuple(request.flags.shard),
        digest=session.plan.digest,
        estimates={file: round(seconds, 3) for file, seconds in estimates.items()},
        workers=session.jobs,
        seed=session.settings.seed,
        rootdir=str(session.discovered.suite.rootdir),
        cwd=cwd,
        rerun=tuple(rerun_command(session)),
        report_dir=str(report_dir),
        recipe=recipe_of(session),
        key=os.urandom(8).hex(),
        began=round(time.time(), 3),
        tree=describe_tree(session.project.home) if request.flags.shard[1] > 1 else "",
        parts={file: count for file, count in parts.items() if count > 1},
        is_partial=_is_partial(session, units),
        repro=shlex.join([*request.program, "repro", from_cwd(str(report_dir), cwd)]),
    )
