"""Runs each file in several orders, and judges what fails in any."""

from dataclasses import replace
from functools import partial

from testrunner import events
from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.excuses import RetryRules, excused_flakes
from testrunner.diagnosis.orders import ALONE, USUAL, OrderLog, other_orders
from testrunner.diagnosis.retry import Retrier
from testrunner.engine.engine import Engine
from testrunner.engine.run import Run
from testrunner.errors import UsageError
from testrunner.execution.accounting.rules import Rules
from testrunner.execution.undo.restorer import Restorer
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.metadata import Isolation
from testrunner.model.results import ExitCode
from testrunner.model.units import Unit
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.planning.joining import joined
from testrunner.planning.packing import longest_first


def shuffle(engine: Engine, orders: int, across_files: bool) -> ExitCode:
    units = _selected(engine)
    if across_files and not engine.profile.is_one_session:
        raise UsageError("--across-files needs one pytest session, and here each file is a script")
    if across_files:
        units = joined([replace(u, isolation=Isolation.NONE) for u in units], engine.setup.files)
    run = Run(engine, units)
    log = OrderLog(run.units)
    with run.reporting(), engine.profile.restoring(engine.kept) as restorer:
        run.setup = run.setup.undone_by(restorer).assigning(began=0.0)
        excuse = partial(_run_other_orders, run, restorer, log, orders)
        run.execute(replace(_policy(engine), excuse=excuse), events.broadcast(run.emit, log))
    return run.exit_code


def _policy(engine: Engine) -> Policy:
    return Policy(engine.jobs, rules=Rules(expected=engine.known.expectations))


def _selected(engine: Engine) -> list[Unit]:
    if handled := [unit.file for unit in engine.units if unit.launch.handler]:
        engine.notify(f"left out, since their handlers choose the order: {', '.join(handled)}")
    units = [unit for unit in engine.units if not unit.launch.handler]
    return longest_first(units)


def _run_other_orders(run: Run, restorer: Restorer, log: OrderLog, orders: int) -> int:
    """Follows the usual order. Returns by how many the failures that count have gone down."""
    engine, pool = run.engine, run.engine.pool
    for circumstances, changed in other_orders(run.units, log.tests, orders, engine.seed):
        restorer.put_back()
        if changed and not pool.interrupts.count:
            run.emit(events.Notice(f"running {circumstances}"))
            log.begin(circumstances)
            # Classes are set up in the process that the tests are forked from.
            setup = run.setup.assigning(reset=circumstances == ALONE)
            UnitBatch(pool, setup, changed, _policy(engine), log).run()

    restorer.put_back()
    doubtful = []
    added = 0
    for circumstances, failure, count in log.finds():
        if circumstances != USUAL:
            added += 1
            run.emit(events.TestRetried(circumstances, failure.result))
        if count < orders + 3:
            doubtful.append(failure)
        else:
            found = Diagnosis(Verdict.CONSISTENT, f"it failed in {count - 1} orders, and alone")
            run.emit(events.TestJudged(failure.unit_number, failure.result.id, found, False))
    # To name culprits is what this command is for, so that may take twice as long as its orders.
    budget = Budget(engine.settings.retry_budget, pool.launcher.now, engine.began, share=2.0)
    command = partial(run.reruns.next_step, run.directory)
    rules = RetryRules(budget, excused_flakes(engine.settings), False, command, samples=False)
    return Retrier(pool, run.setup, rules, run.emit).judge(doubtful) - added
