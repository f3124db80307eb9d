"""The main command: run one shard of the job."""

import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from testrunner import events
from testrunner.baseline import read_baseline
from testrunner.cli.arguments import Request
from testrunner.cli.job import job_arguments
from testrunner.cli.plan import print_units
from testrunner.cli.session import Notices, Session, open_session
from testrunner.cli.units import times_file
from testrunner.codec import to_json
from testrunner.errors import UsageError
from testrunner.execution.leak_policy import LeakPolicy
from testrunner.execution.scheduler import Policy, Scheduler
from testrunner.execution.workers import Workers
from testrunner.model import ExitCode, Status, Unit
from testrunner.planning.plan import longest_first
from testrunner.reporting import directory, last_run
from testrunner.reporting.console import Console
from testrunner.reporting.event_log import EventLog
from testrunner.reporting.junit import JUnitFile
from testrunner.reporting.leaks import BASELINE_SECTION, BaselineUpdate
from testrunner.reporting.output import Output, PlainOutput
from testrunner.reporting.progress import Progress
from testrunner.reporting.results import ResultsFile

_STATUSES = {
    ExitCode.PASSED: Status.PASSED,
    ExitCode.INTERRUPTED: Status.INTERRUPTED,
}


def execute(request: Request) -> ExitCode:
    start = time.monotonic()
    notify = Notices()
    if not request.flags.dry_run:
        notify.sink = lambda text: None  # They are said below, once there is a stream.
    with open_session(request, notify) as session, ExitStack() as cleanup:
        state = directory.state_directory(session.project.home)
        memory = last_run.recall(state)
        units = _ordered(session, memory, notify)
        if request.flags.dry_run:
            print(f"Would run {session.plan.job}:")
            print_units(units)
            return ExitCode.PASSED
        baseline = _leak_baseline(session)
        # Before anything else, since all waits for the servers' imports.
        workers = _workers(session, notify)
        workers.warm(units)

        report_dir = directory.prepare(request.flags.report_dir, state)
        (report_dir / directory.PLAN).write_text(to_json(session.plan.document()) + "\n")
        remember = last_run.LastRun(state, memory, _takes_whole_files(session, units))
        emit = events.broadcast(
            *_reports(session, report_dir),
            remember,
            *_console(session, notify, cleanup),
            *_baseline_update(session, baseline),
        )
        emit(_run_started(session, units, report_dir))
        notify.sink = lambda text: emit(events.Notice(text))
        for text in notify.said:
            notify.sink(text)

        workers = replace(workers, logs=report_dir / directory.LOGS)
        scheduler = Scheduler(workers, _policy(session, baseline), session.interrupts, emit)
        scheduler.run(units)
        exit_code = _exit_code(session, scheduler)
        status = _STATUSES.get(exit_code, Status.FAILED)
        emit(events.RunFinished(status, exit_code, round(time.monotonic() - start, 3)))
    if scheduler.rejection:
        raise UsageError(scheduler.rejection)
    return exit_code


def _exit_code(session: Session, scheduler: Scheduler) -> ExitCode:
    if session.interrupts.count:
        return ExitCode.INTERRUPTED
    if scheduler.rejection:
        return ExitCode.USAGE
    if scheduler.has_failed:
        return ExitCode.FAILED
    try:
        is_nothing = not scheduler.selected and session.is_empty_an_error()
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    return ExitCode.NOTHING_SELECTED if is_nothing else ExitCode.PASSED


def _ordered(session: Session, memory: last_run.Memory, notify: Notices) -> list[Unit]:
    """This shard's units as they will start. What ran here before may reorder them, no more."""
    units = list(session.units)
    surveyed = session.discovered.surveyed
    if session.request.flags.last_failed or (surveyed and surveyed.last_failed):
        if failed := [unit for unit in units if unit.file in memory.failed]:
            units = [replace(unit, tests=memory.failed[unit.file] or None) for unit in failed]
        else:
            notify("none of these tests failed last time, so all run")
    if not times_file(session.project, session.settings):
        seconds = memory.seconds.get(str(session.plan.job), {})
        units = [replace(unit, estimate=seconds.get(unit.file, unit.estimate)) for unit in units]
    return sorted(longest_first(units), key=lambda unit: unit.serial)


def _takes_whole_files(session: Session, units: list[Unit]) -> bool:
    is_filtered = any(arg.startswith(("-k", "-m")) for arg in session.workers.template.pytest_args)
    return not is_filtered and not any(unit.select or unit.tests for unit in units)


def _workers(session: Session, notify: Notices) -> Workers:
    workers, flags = session.workers, session.request.flags
    # Verbosity also sets how much of a failed comparison pytest shows. Its header is slow to make.
    extra = ["-v"] * flags.verbose or ["--no-header"]
    if session.request.is_interactive:
        extra = ["-qq", "--no-header", "--no-summary"]
        workers.launcher.use_foreground()
        if len(session.units) > 1:
            notify("-s and --pdb hand the terminal to the tests, so files run one at a time, cold")
    args = (*workers.template.pytest_args, *extra)
    return replace(workers, template=replace(workers.template, pytest_args=args))


def _policy(session: Session, baseline: dict[str, list[str]]) -> Policy:
    max_failures = session.request.flags.maxfail
    if max_failures is None and session.discovered.surveyed:
        max_failures = session.discovered.surveyed.max_failures
    settings = session.settings
    fails = settings.on_leak == "fail" and not session.request.flags.update_leak_baseline
    leaks = LeakPolicy(fails, settings.allowed_leaks, baseline)
    return Policy(session.jobs, settings.keep_going, max_failures or 0, leaks)


def _leak_baseline(session: Session) -> dict[str, list[str]]:
    path, updates = session.settings.leak_baseline, session.request.flags.update_leak_baseline
    if updates and not path:
        raise UsageError("--update-leak-baseline needs --leak-baseline FILE, or that setting")
    if updates and not os.path.isdir(os.path.dirname(os.path.abspath(path or ""))):
        raise UsageError(f"cannot write the baseline {path}: there is no such directory")
    return read_baseline(path, BASELINE_SECTION, may_be_new=updates) if path else {}


def _baseline_update(session: Session, baseline: dict[str, list[str]]) -> list[events.Consumer]:
    path = session.settings.leak_baseline
    is_wanted = session.request.flags.update_leak_baseline
    return [BaselineUpdate(path, baseline)] if path and is_wanted else []


def _reports(session: Session, report_dir: Path) -> list[events.Consumer]:
    surveyed = session.discovered.surveyed
    copy = None
    if requested := session.request.flags.junitxml or (surveyed and surveyed.junit_xml):
        copy = Path(os.path.abspath(os.path.expanduser(requested)))
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(b"")
        except OSError as error:
            raise UsageError(
                f"cannot write the JUnit report {requested}: {error.strerror}"
            ) from None
    return [
        EventLog(report_dir / directory.EVENTS),
        ResultsFile(report_dir / directory.RESULTS),
        JUnitFile(report_dir / directory.JUNIT, copy),
    ]


def _console(session: Session, notify: Notices, cleanup: ExitStack) -> list[events.Consumer]:
    request, progress = session.request, Progress()
    output: Output = PlainOutput()
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not request.is_interactive:
        try:
            from testrunner.reporting.terminal import TerminalOutput
        except ImportError:
            notify("there is no progress bar, since rich is missing: pip install rich")
        else:
            output = TerminalOutput(progress)
    cleanup.callback(output.stop_progress)  # An error must not leave the cursor hidden.
    verbosity = request.flags.verbose - request.flags.quiet
    shows_leaks = session.settings.on_leak != "ignore" and verbosity >= 0
    return [progress, Console(output, progress, verbosity, request.flags.durations, shows_leaks)]


def _run_started(session: Session, units: list[Unit], report_dir: Path) -> events.RunStarted:
    request, flags = session.request, session.request.flags
    rerun = [*request.program, *job_arguments(request)]
    if session.project.is_elsewhere:
        rerun += ["--root", os.path.relpath(session.project.root)]
    if flags.fork is False:
        rerun.append("--no-fork")
    if flags.reset is False:
        rerun.append("--no-reset")
    for name in ("isolation", "on_leak", "leak_baseline"):
        if value := getattr(flags, name):
            rerun += [f"--{name.replace('_', '-')}", str(value)]
    if flags.test_timeout is not None:
        rerun += ["--test-timeout", f"{flags.test_timeout:g}"]
    if session.discovered.pytest_args:
        rerun += ["--", *session.discovered.pytest_args]
    return events.RunStarted(
        job=session.plan.job,
        shard=tuple(flags.shard),
        digest=session.plan.digest,
        estimates={unit.file: round(unit.estimate, 3) for unit in units},
        workers=session.jobs,
        seed=session.settings.seed,
        rootdir=str(session.discovered.suite.rootdir),
        cwd=os.getcwd(),
        rerun=tuple(rerun),
        report_dir=str(report_dir),
    )
