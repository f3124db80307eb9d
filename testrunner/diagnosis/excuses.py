"""Decides whether a failure's verdict lets the run pass."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.collisions import is_written_only_before
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Stopped
from testrunner.model.results import Outcome
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.settings.model import Settings
from testrunner.support.records import frozen

FLAKY_CRASH = "flaky crash"


@frozen
class RetryRules:
    """The rules by which a run's failures are tried again and excused."""

    budget: Budget
    excused: Collection[str]  # Verdicts, and `FLAKY_CRASH`.
    leaks_fail: bool
    command: Callable[[str, Diagnosis], str]
    samples: bool = True  # A mass failure is not retried in full.
    if_own_doing: Collection[Verdict] = ()  # Excused if the test passes as pytest would run it.
    excuses_own_kills: bool = False  # Excuse a `memory_limit` kill if the test alone stays within.


def excused_flakes(settings: Settings) -> list[str]:
    choices = {Verdict.FLAKY: settings.on_flaky, FLAKY_CRASH: settings.on_flaky_crash}
    return [verdict for verdict, choice in choices.items() if choice == "warn"]


def decide_excuse(
    rules: RetryRules, failure: Failure, prober: Prober, found: Diagnosis
) -> tuple[Diagnosis, bool]:
    """Return the final diagnosis, and whether the failure is excused.

    A pass excuses a failure only under the same conditions, and if the session ends well.
    """
    result = failure.result
    found = replace(found, is_renamed=result.is_renamed or result.id in prober.reader.renamed)
    # Whatever else it is, a test that has passed under the same conditions is flaky too.
    verdict = Verdict.FLAKY if found.has_passed_as_run else found.verdict
    is_crash = verdict is Verdict.FLAKY and result.outcome is not Outcome.FAILED
    is_excused = (FLAKY_CRASH if is_crash else verdict) in rules.excused or (
        found.is_own_doing and found.verdict in rules.if_own_doing
    )
    if is_crash and result.is_killed_for_limit and rules.excuses_own_kills:
        is_excused = True
    if not is_excused and found.verdict is not Verdict.FLAKY:
        return found, False
    unlike = prober.reader.unlike.get(result.id)
    if unlike and not _is_helped_by_written_file(failure, prober, found):
        note = f"it passed again only under other conditions: {unlike}"
        unsure = Diagnosis(Verdict.INCONCLUSIVE, found.evidence, note)
        if found.is_own_doing:
            unsure = replace(unsure, cause=found.cause, cure=found.cure)
        return replace(unsure, is_renamed=found.is_renamed), False
    if not is_excused:
        return found, False
    as_run = (*failure.past.lacking, *failure.order)
    try:
        trouble = prober.trouble_at_the_end(as_run, found.is_own_doing)
    except Stopped as stop:
        trouble = f"it was not seen to end well, as {stop}"
    if trouble:
        return replace(found, note=f"its session fails even without it: {trouble}"), False
    return found, True


def _is_helped_by_written_file(failure: Failure, prober: Prober, found: Diagnosis) -> bool:
    """Whether the changed file that the victim has read is one that pytest would give it too.

    That can be told only with one worker, since another's tests may have written at any time.
    """
    victim = failure.result.id
    is_in_order = prober.setup.sessions_of(failure.unit) and prober.pool.slots == 1
    is_for_a_file = victim in prober.reader.changed_files and victim not in prober.reader.renamed
    if found.is_own_doing and is_in_order and is_for_a_file:
        later = [test for tests in failure.past.ended_later for test in tests]
        with suppress(Stopped):
            return is_written_only_before(victim, prober, later)
    return False
