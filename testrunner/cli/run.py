"""The main command: run one shard of the job."""

import itertools
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from testrunner import events
from testrunner.cli import coverage
from testrunner.cli.arguments import Request
from testrunner.cli.disabled import rerun_disabled
from testrunner.cli.known import read_known
from testrunner.cli.plan import print_units
from testrunner.cli.reports import Report, keep_outcomes, open_report
from testrunner.cli.reruns import next_command
from testrunner.cli.session import Notices, Session, open_session
from testrunner.cli.times import history_of, writable_history
from testrunner.diagnosis.failures import Witness
from testrunner.diagnosis.retry import FLAKY_CRASH, Retrier, Retrying
from testrunner.errors import UsageError
from testrunner.execution.ledger import Rules
from testrunner.execution.monitor import Monitor
from testrunner.execution.scheduler import Policy, Scheduler
from testrunner.execution.workers import Workers
from testrunner.model import WHOLE, ExitCode, Unit, Verdict
from testrunner.planning.packing import longest_first
from testrunner.pytorch.environment import pipes_logs
from testrunner.recipe import selecting_arguments
from testrunner.reporting import directory
from testrunner.reporting.chronicle import Chronicle
from testrunner.reporting.history import Timekeeper, Times
from testrunner.reporting.last_run import LastRun, last_failures


def execute(request: Request) -> ExitCode:
    start, flags, notify = time.monotonic(), request.flags, Notices()
    if not flags.dry_run:
        notify.hold()
    with open_session(request, notify) as session:
        units = _ordered(session, notify)
        dropin = session.discovered.dropin
        if flags.dry_run and dropin:
            shard = session.plan.shards[flags.shard[0] - 1]
            dropin.print_plan(units, session.plan.capacity.wall_time(shard))
            return ExitCode.PASSED
        if flags.dry_run:
            print(f"Would run {session.plan.job}:")
            print_units(units)
            return ExitCode.PASSED
        if session.filters.repeats:
            return rerun_disabled(session, units, notify, start)
        if flags.repeat or flags.until_failure:
            return _until_failure(session, units, notify)
        return run_units(session, units, notify, start)


def run_units(
    session: Session,
    units: Sequence[Unit],
    notify: Notices,
    start: float,
    observers: Sequence[events.Consumer] = (),
) -> ExitCode:
    known, dropin, settings = read_known(session), session.discovered.dropin, session.settings
    if dropin:
        dropin.check_before_running(units)
    # Before anything else, since all waits for the servers' imports.
    workers = _workers(session, notify)
    workers.warm(units)
    remember = LastRun(directory.state_directory(session.project.home))
    witness, timekeeper, chronicle = Witness(units), Timekeeper(), Chronicle()
    consumers: list[events.Consumer] = [
        remember,
        witness,
        timekeeper,
        chronicle,
        *observers,
        *known.updaters,
        *(dropin.consumers(units) if dropin else ()),
    ]
    with open_report(session, units, notify, consumers, start) as report:
        workers = replace(workers, logs=report.logs)
        policy = _policy(session, known.rules, report, notify)
        if settings.retry and not session.request.is_interactive:
            rules = _retrying(session, report, policy)
            retrier = Retrier(workers, rules, session.interrupts, report.emit)
            policy = replace(
                policy,
                excuse=lambda busy: retrier.judge(witness.failures, session.most_jobs - busy),
                helps_imports=settings.on_brittle != "fail",
            )
        scheduler = Scheduler(workers, policy, session.interrupts, report.emit)
        scheduler.run(units)
        _keep_times(session, units, timekeeper.times(), notify)
        _conclude_coverage(session, report)
        exit_code = exit_code_of(session, scheduler)
        keep_outcomes(session, chronicle, exit_code is ExitCode.PASSED, report, notify)
        report.finish(exit_code)
    if scheduler.rejection:
        raise UsageError(scheduler.rejection)
    return exit_code


def _conclude_coverage(session: Session, report: Report) -> None:
    if not (measuring := session.workers.template.measuring):
        return
    is_pytorch = session.project.is_pytorch
    is_summed = is_pytorch and bool(os.environ.get("PYTORCH_COLLECT_COVERAGE"))
    is_whole = session.request.flags.shard[1] == 1 and not is_summed
    parts = Path(measuring.data_file).parent
    coverage.conclude([parts], report.directory, report.emit, is_whole=is_whole)
    shutil.rmtree(parts)
    parts.mkdir()
    if is_pytorch:
        coverage.leave_as_upstream(report.directory, session.project.root)


def _until_failure(session: Session, units: list[Unit], notify: Notices) -> ExitCode:
    """Each round is a whole run, in which no failure is excused."""
    most = session.request.flags.repeat
    for number in itertools.count(1):
        print(f"Round {number}{f' of {most}' if most else ''}", flush=True)
        exit_code = run_units(session, units, notify, time.monotonic())
        if exit_code is not ExitCode.PASSED or number == most or not units:
            break
    if exit_code is ExitCode.FAILED:
        print(f"It failed in round {number}.")
    return exit_code


def _retrying(session: Session, report: Report, policy: Policy) -> Retrying:
    settings, flags = session.settings, session.request.flags
    choices = {
        Verdict.FLAKY: settings.on_flaky,
        FLAKY_CRASH: settings.on_flaky_crash,
        Verdict.ORDER_DEPENDENT: settings.on_order_dependent,
        Verdict.BRITTLE: settings.on_brittle,
    }
    is_hunting = flags.repeat or flags.until_failure
    excused = [
        verdict for verdict, choice in choices.items() if choice == "warn" and not is_hunting
    ]
    command = partial(next_command, session, report.directory)
    unstated = [v for v in (Verdict.ORDER_DEPENDENT, Verdict.BRITTLE) if choices[v] is None]
    unstated += [Verdict.INCONCLUSIVE] * (settings.on_brittle != "fail")
    return Retrying(
        settings.retry_budget,
        excused,
        policy.rules.leaks.fails,
        command,
        if_own_doing=() if is_hunting else unstated,
    )


def exit_code_of(session: Session, scheduler: Scheduler) -> ExitCode:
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


def _ordered(session: Session, notify: Notices) -> list[Unit]:
    """This shard's units as they will start. What ran here before may reorder them, no more."""
    units = list(session.units)
    surveyed = session.discovered.surveyed
    if session.request.flags.last_failed or (surveyed and surveyed.last_failed):
        failures = last_failures(directory.state_directory(session.project.home))
        if failed := [unit for unit in units if unit.file in failures]:
            again = ((u, tuple(filter(u.takes, failures[u.file]))) for u in failed)
            units = [
                replace(u, tests=ids or None) for u, ids in again if ids or not failures[u.file]
            ]
        else:
            notify("none of these tests failed last time, so all run")
    job = session.plan.job.name
    try:
        times = history_of(session.project, session.settings).smoothed(job).get(job, {})
    except UsageError as error:
        notify(str(error))
        times = {}
    for index, unit in enumerate(units):
        if unit.file in times and unit.part == WHOLE:
            units[index] = replace(unit, estimate=sum(times[unit.file].values()))
    return sorted(longest_first(units), key=lambda unit: (unit.serial, -unit.launch.priority))


def _keep_times(session: Session, units: Sequence[Unit], times: Times, notify: Notices) -> None:
    if selecting_arguments(session.workers.template.pytest_args) or session.filters.narrows:
        return
    narrowed = {unit.file for unit in units if unit.select or unit.tests or unit.launch.keyword}
    if times := {file: classes for file, classes in times.items() if file not in narrowed}:
        try:
            writable_history(session.project, session.settings).add(session.plan.job.name, times)
        except (UsageError, OSError) as error:
            notify(str(error))


def _workers(session: Session, notify: Notices) -> Workers:
    workers, flags = session.workers, session.request.flags
    # Verbosity also sets how much of a failed comparison pytest shows. Its header is slow to make.
    extra = ["-v"] * flags.verbose or ["--no-header"]
    if session.project.is_pytorch and pipes_logs(flags):
        extra.append("-vv")
    if session.request.is_interactive:
        extra = ["-qq", "--no-header", "--no-summary"]
        workers.launcher.use_foreground()
        if len(session.units) > 1:
            notify("-s and --pdb hand the terminal to the tests, so files run one at a time, cold")
    args = (*workers.template.pytest_args, *extra)
    return replace(workers, template=replace(workers.template, pytest_args=args))


def _policy(session: Session, rules: Rules, report: Report, notify: Notices) -> Policy:
    settings, max_failures = session.settings, session.request.flags.maxfail
    if max_failures is None and session.discovered.surveyed:
        max_failures = session.discovered.surveyed.max_failures
    peaks = {}
    try:
        peaks = history_of(session.project, settings).peaks(session.plan.job.name)
    except UsageError as error:
        notify(str(error))
    places = (str(session.workers.scratch), str(report.directory), str(session.project.root))
    monitor = Monitor(peaks, settings.memory_limit, places)
    return Policy(session.jobs, settings.keep_going, max_failures or 0, rules, monitor)
