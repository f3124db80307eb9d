"""`shuffle`: order dependence that the usual order hides."""

import time
from dataclasses import replace
from functools import partial

from testrunner import events
from testrunner.cli.arguments import Request
from testrunner.cli.reports import Report, open_report
from testrunner.cli.reruns import next_command
from testrunner.cli.run import exit_code_of
from testrunner.cli.session import Notices, Session, open_session
from testrunner.diagnosis.hunt import ALONE, USUAL, Hunt, other_orders
from testrunner.diagnosis.retry import FLAKY_CRASH, Retrier, Retrying
from testrunner.errors import UsageError
from testrunner.execution.scheduler import Policy, Scheduler
from testrunner.execution.workers import Workers
from testrunner.model import Diagnosis, ExitCode, Verdict
from testrunner.planning.packing import longest_first


def execute(request: Request) -> ExitCode:
    start, notify = time.monotonic(), Notices()
    notify.hold()
    request.flags.reset = False
    with open_session(request, notify) as session:
        units = longest_first(session.units)
        hunt = Hunt(units)
        with open_report(session, units, notify, [], start) as report:
            workers = replace(session.workers, logs=report.logs)
            policy = Policy(session.jobs, excuse=lambda _: _go_on(session, workers, hunt, report))
            usual = Scheduler(
                workers, policy, session.interrupts, events.broadcast(report.emit, hunt)
            )
            usual.run(units)
            report.finish(exit_code := exit_code_of(session, usual))
    if usual.rejection:
        raise UsageError(usual.rejection)
    return exit_code


def _go_on(session: Session, workers: Workers, hunt: Hunt, report: Report) -> int:
    """After the usual order. Returns by how many the failures that count have gone down."""
    units, flags = longest_first(session.units), session.request.flags
    for circumstances, changed in other_orders(
        units, hunt.tests, flags.orders, session.settings.seed
    ):
        if changed and not session.interrupts.count:
            report.emit(events.Notice(f"running {circumstances}"))
            hunt.begin(circumstances)
            # Classes are set up in the process that the tests are forked from.
            template = replace(workers.template, reset=circumstances == ALONE)
            others = replace(workers, template=template)
            Scheduler(others, Policy(session.jobs), session.interrupts, hunt).run(changed)

    doubtful, added = [], 0
    for find in hunt.finds():
        failure = find.failure
        if find.circumstances != USUAL:
            added += 1
            report.emit(events.TestRetried(find.circumstances, failure.result))
        if find.count < flags.orders + 3:
            doubtful.append(failure)
        else:
            diagnosis = Diagnosis(
                Verdict.CONSISTENT, f"it failed in {find.count - 1} orders, and alone"
            )
            report.emit(events.TestJudged(failure.unit_number, failure.result.id, diagnosis, False))
    command = partial(next_command, session, report.directory)
    budget, excused = session.settings.retry_budget or 0, (Verdict.FLAKY, FLAKY_CRASH)
    rules = Retrying(budget, excused, False, command, samples=False)
    retrier = Retrier(workers, rules, session.interrupts, report.emit)
    return retrier.judge(doubtful, session.most_jobs) - added
