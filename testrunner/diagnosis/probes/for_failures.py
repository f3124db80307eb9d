"""Prepares the probes that repeat what happened before a failure of a run."""

from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Order
from testrunner.execution.pool import Pool
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.units import WHOLE


def prober_for(failure: Failure, pool: Pool, setup: WorkerSetup, emit: events.Consumer) -> Prober:
    unit = failure.unit
    rules = setup.template
    if failure.was_split and rules.selection.requires_all:
        unit = replace(unit, tests=None)  # Its tests are only the part that `repro` was given.
    past = failure.past
    sessions = setup.sessions_of(unit)
    if sessions and not sessions.has_state_of(past.host):
        past.lacking = past.kept
    as_run = (*past.lacking, *failure.order)
    prober = Prober(pool, setup, unit, emit, tests=as_run, needs_cold=not sessions)
    prober.durations = failure.file.durations
    # With several workers, as under xdist, no file may count on another.
    prober.earlier = (*past.dropped, *past.lacking) if pool.slots == 1 else past.lacking
    # Where the suite's own runner cuts files into parts, a part will do for the whole.
    is_whole = failure.part == WHOLE or rules.conventions.divides_files
    collected = failure.file.collected.get(failure.part, ())
    if is_whole and collected and unit.tests is None and not rules.selection.requires_all:
        prober.own_tests = tuple(collected)
        prober.tests = (*as_run, *collected)
    prober.shared.share(Mode.AS_RUN, as_run)
    return prober


def order_under_pytest(failure: Failure, prober: Prober) -> Order | None:
    """What precedes the failed test under pytest, or in an order in which it was seen to pass."""
    if failure.passes_after is not None:
        prober.tests = (*prober.tests, *failure.passes_after)
        return failure.passes_after
    return prober.whole_order(failure.result.id)
