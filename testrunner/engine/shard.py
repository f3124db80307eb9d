"""Runs a shard in the ordinary way, with its order, verdicts, coverage and history."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from testrunner import events
from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.excuses import RetryRules, excused_flakes
from testrunner.diagnosis.failure_log import FailureLog
from testrunner.diagnosis.retry import Retrier
from testrunner.engine.conclusion import Conclusion
from testrunner.engine.engine import Engine
from testrunner.engine.idle_cores import IdleCores
from testrunner.engine.ordering import in_sessions_order
from testrunner.engine.run import Run
from testrunner.execution.accounting.rules import LeakPolicy, Rules
from testrunner.execution.processes.sessions import Sessions
from testrunner.execution.unit_batch import Policy
from testrunner.history.last_run import LastRun
from testrunner.model.results import ExitCode
from testrunner.model.units import LONGEST_UNIT, WHOLE
from testrunner.model.verdicts import Verdict
from testrunner.reporting import coverage
from testrunner.reporting.expected import Review
from testrunner.reporting.leaks import BaselineUpdate
from testrunner.support.disk.baseline import Baseline

if TYPE_CHECKING:
    from testrunner.engine.build import Membership


def run_shard(
    run: Run, *observers: events.Consumer, membership: "Membership | None" = None
) -> ExitCode:
    """With a `membership`, it runs only those of its units that the build's queue gives it."""
    engine, units = run.engine, run.units
    request, settings = engine.request, engine.settings
    rules, updaters = read_known(engine)
    for_ci = [*engine.profile.consumers(units), *engine.profile.uploaders()]
    has_verdicts = settings.retry and not request.is_interactive
    run.setup = run.setup.with_arguments(*_verbosity(engine)).assigning(has_verdicts=has_verdicts)
    engine.pool.warm(run.setup, units)  # This comes first, since all waits for the servers.
    log = FailureLog(units)
    sessions = engine.sessions
    has_long_unit = any(unit.estimate > LONGEST_UNIT for unit in units)
    can_divide = os.name == "posix"  # Elsewhere, two appends to a cursor may meet.
    divides = can_divide and (membership is not None or engine.jobs > 1 or has_long_unit)
    run.setup = replace(run.setup, relays=True, divides=divides)
    counts = membership.counts if membership else None
    conclusion = Conclusion(run, sessions, counts) if sessions else None
    is_whole = not (run.is_partial or engine.shard[1] > 1 or engine.plan.is_narrowed)
    review = Review(engine.known, is_whole) if engine.known.path else None
    uses = run.uses if run.setup.template.tracing.tops else None
    idle_cores = IdleCores(engine)
    observers = (*observers, log, *updaters)
    consumers = [each for each in (idle_cores, conclusion, membership, review, uses) if each]
    last_run = LastRun(engine.project.state, () if membership else _whole_files(run))
    with run.reporting(last_run, *consumers, *for_ci, unmasked=observers):
        if sessions:
            _take_order(run, sessions)
            if sessions.first.collected:
                run.emit(sessions.first.collected)
        limit = request.running.max_failures
        if limit is None:
            limit = engine.discovered.found.max_failures
        policy = Policy(engine.jobs, settings.keep_going, limit, rules)
        if sessions and sessions.first.ordered:
            policy = replace(policy, tests=sessions.first.ordered.tests)
        if has_verdicts:
            retrier = Retrier(
                engine.pool, run.setup, _retry_rules(run, rules.leaks.fails), run.emit
            )
            policy = replace(
                policy,
                excuse=partial(retrier.judge, log.failures),
                excuse_early=lambda: retrier.judge(log.take_early_failures()),
                has_early_failures=log.has_early_failures,
            )
            if sessions:
                policy = replace(policy, judges_at_once=sessions.can_try_at_once)
        if membership:
            membership.execute(run, policy)
        else:
            run.execute(replace(policy, unwanted=_without_listed_tests(run)))
        if review:
            for note in review.conclude(request.output.update_expected_failures):
                engine.notify(note)
        idle_cores.advise()
        for note in engine.kept.notes():
            engine.notify(note)
        if conclusion:
            is_final = bool(
                membership or request.running.is_repeated or settings.on_brittle == "fail"
            )
            conclusion.conclude(has_verdicts and not is_final, uses.read_ahead if uses else None)
        _conclude_coverage(run)
        timed = {unit.file for unit in units}
        if membership:
            membership.conclude(run)
            timed &= membership.whole_files
        if run.runner or not run.build:
            run.add_to_history(run.exit_code is ExitCode.PASSED, timed)
        if uses:
            with engine.notify.errors_as_notices():
                uses.save(run.directory)
    return run.exit_code


def read_known(engine: Engine) -> tuple[Rules, list[events.Consumer]]:
    """Returns the rules for known leaks and failures, and any consumer that rewrites the leaks."""
    settings, request = engine.settings, engine.request
    renews = request.output.update_leak_baseline
    known = Baseline(settings.leak_baseline, "leaks", renews, "leak-baseline")
    policy = LeakPolicy(
        settings.on_leak == "fail" and not renews, settings.allowed_leaks, known.entries
    )
    updaters: list[events.Consumer] = [BaselineUpdate(known)] if renews else []
    return Rules(
        policy, engine.known.expectations, request.output.update_expected_failures
    ), updaters


def _take_order(run: Run, sessions: Sessions) -> None:
    """With one worker, keeps pytest's order, unless the files are ranked by what has changed."""
    engine, request = run.engine, run.engine.request
    is_ranked = bool(
        request.selection.is_by_change or request.selection.changed_first or request.round
    )
    if request.selection.is_by_change or request.round:
        engine.import_only({file for unit in run.units for file in unit.files})
    has_work = run.units and (run.runner or not run.build)
    if is_ranked or not has_work:
        return
    ordered = sessions.await_order()
    if not ordered:
        return
    if engine.pool.slots == 1 or engine.discovered.found.by_cache:
        run.units = in_sessions_order(run.units, ordered.positions)
    # A fork that is always dropped could not come back to its file.
    keeps_order = engine.pool.slots == 1 and not (
        run.setup.template.separation.always_drops or run.build
    )
    run.setup = run.setup.assigning(keeps_order=keeps_order)


def _without_listed_tests(run: Run) -> frozenset[str]:
    if not run.engine.request.selection.only_expected_failures:
        return frozenset()
    names = run.engine.known.expectations.names
    return frozenset(unit.file for unit in run.units if not any(map(names, unit.files)))


def _verbosity(engine: Engine) -> list[str]:
    """Returns pytest's verbosity options for a file with a session of its own.

    They set how much of a failed comparison is shown.
    """
    if not engine.request.is_interactive:
        options = ["-v"] * engine.request.output.verbose or ["--no-header"]
        if engine.profile.pipes_logs:
            options.append("-vv")
        return options
    if len(engine.units) > 1 and not engine.sessions:
        engine.notify(
            "-s and --pdb hand the terminal to the tests, so files run one at a time, cold"
        )
    return ["-qq", "--no-header", "--no-summary"]


def _retry_rules(run: Run, leaks_fail: bool) -> RetryRules:
    settings = run.engine.settings
    budget = Budget(settings.retry_budget, run.engine.pool.launcher.now, run.engine.began)
    rules = RetryRules(budget, (), leaks_fail, partial(run.reruns.next_step, run.directory))
    if run.engine.request.running.is_repeated:
        return rules
    stated = {
        Verdict.ORDER_DEPENDENT: settings.on_order_dependent,
        Verdict.BRITTLE: settings.on_brittle,
    }
    excused = [*excused_flakes(settings), *(v for v in stated if stated[v] == "warn")]
    unstated = [verdict for verdict in stated if stated[verdict] is None]
    if settings.on_brittle != "fail":
        unstated.append(Verdict.INCONCLUSIVE)
    own_kills = settings.on_flaky_crash is None
    return replace(rules, excused=excused, if_own_doing=unstated, excuses_own_kills=own_kills)


def _conclude_coverage(run: Run) -> None:
    if measuring := run.setup.template.startup.measuring:
        profile, parts = run.engine.profile, Path(measuring.data_file).parent
        is_whole = run.engine.shard[1] == 1 and not (profile.sums_coverage or run.build)
        if shortfall := coverage.conclude([parts], run.directory, run.emit, is_whole=is_whole):
            run.fail(coverage.GATE, shortfall)
        shutil.rmtree(parts)
        parts.mkdir()
        profile.publish_coverage(run.directory)


def _whole_files(run: Run) -> set[str]:
    split = {unit.file for unit in run.units if unit.part != WHOLE}
    return {unit.file for unit in run.units}.difference(split, run.narrowed_files())
