"""Saves trials where many tests fail alike: what was found for one is checked for the others."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace

from testrunner.diagnosis.excuses import RetryRules
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.own_trials import REPLAYS, with_cause
from testrunner.diagnosis.probes.for_failures import order_under_pytest
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Stopped, described, is_import
from testrunner.model.results import Result
from testrunner.model.verdicts import Diagnosis, Verdict

_NOT_SEARCHED = "it passes as pytest would run it; `bisect` names what it relies on"
_SHARED_TRIALS_START = 0.1  # Seconds.
_MOST_SEARCHES = 3  # Further failures of the runner's own making get no search.


class LikeFailures:
    def __init__(self, rules: RetryRules) -> None:
        self._rules = rules
        self._solved: list[tuple[Failure, Diagnosis]] = []
        self._consistent: list[Failure] = []
        self._own_doings = 0

    def remember(self, failure: Failure, diagnosis: Diagnosis) -> None:
        """Keep what a failure's own trials have shown."""
        if diagnosis.culprits:
            self._solved.append((failure, diagnosis))
        if diagnosis.verdict is Verdict.CONSISTENT and not failure.result.torn_down:
            self._consistent.append(failure)
        if diagnosis.is_own_doing:
            self._own_doings += 1

    def forget_consistent(self, failures: Container[Failure]) -> None:
        self._consistent = [failure for failure in self._consistent if failure not in failures]

    def forget_all_consistent(self) -> None:
        self._consistent = []

    def diagnosis(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """Return None if the failure needs trials of its own."""
        return (
            self._like_a_solved_one(failure, prober)
            or self._in_bulk(failure, prober)
            or self._like_a_consistent_one(failure, prober)
        )

    def _like_a_solved_one(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """The diagnosis of a like failure, if it holds. The trials serve all that are waiting."""
        result = failure.result
        if result.torn_down:
            return None
        for other, solved in self._solved:
            can_run = other.unit.key == failure.unit.key or all(map(is_import, solved.order))
            if not (_are_alike(result, other.result) and can_run) or result.id in solved.order:
                continue
            with suppress(Stopped):
                mode = (
                    Mode.AS_RUN
                    if solved.reset == prober.setup.template.separation.reset
                    else Mode.NO_RESET
                )
                passes_alone = prober.shared.together((), mode).get(result.id)
                passes_after = prober.shared.together(solved.order, mode).get(result.id)
                if passes_alone is None or passes_after is None:
                    continue  # The test was skipped or not reached.
                if solved.verdict is Verdict.BRITTLE:
                    holds = passes_after and not passes_alone
                else:
                    holds = passes_alone and not passes_after
                if not holds:
                    continue
                order = order_under_pytest(failure, prober) if solved.is_own_doing else None
                lab = prober.lab(result.id)
                if not solved.is_own_doing or lab.run([order or ()], Mode.REFERENCE)[0].passed:
                    return replace(solved, shared_with=other.result.id, probes=0)
        return None

    def _like_a_consistent_one(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """A failure that is like a consistent one gets no trials of its own."""
        result = failure.result
        victim = result.id
        other = next((x for x in self._consistent if _have_one_cause(result, x.result)), None)
        if other is None or not self._rules.samples or result.torn_down:
            return None
        if prober.has_shared_trials is None:
            # The waiting victims run once by themselves, and once in their file as under pytest.
            seconds = (
                prober.seconds_of(prober.shared.waiting)
                + failure.file.seconds
                + failure.past.seconds
            )
            prober.has_shared_trials = self._rules.budget.can_spare(_SHARED_TRIALS_START + seconds)
        with suppress(Stopped):
            if prober.has_shared_trials:
                prober.needs_cold = False
                if prober.shared.together((), Mode.AS_RUN).get(victim) is not False:
                    return None
                whole = order_under_pytest(failure, prober) or ()
                (trial,) = prober.lab(victim).run([whole], Mode.REFERENCE)
                if trial.failure != result.signature:
                    return None
                evidence = f"failed 1/1 among the failures, 1/1 {described(whole, Mode.REFERENCE)}"
                return Diagnosis(Verdict.CONSISTENT, evidence, shared_with=other.result.id)
        prober.shared.waiting.discard(victim)
        return not_retried(f"it fails like {other.result.id}, which is consistent")

    def _in_bulk(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """Once the runner has failed several tests, replays that they share do for the rest."""
        victim = failure.result.id
        if self._own_doings < _MOST_SEARCHES or failure.result.torn_down:
            return None
        with suppress(Stopped):
            passes_alone = prober.shared.together((), Mode.AS_RUN).get(victim)
            lab = prober.lab(victim)
            whole = order_under_pytest(failure, prober) or ()
            sides = [(whole, Mode.REFERENCE, True), (failure.before, Mode.AS_RUN, False)] * REPLAYS
            if all(lab.run([order], mode)[0].passed is wanted for order, mode, wanted in sides):
                evidence = (
                    f"failed {REPLAYS}/{REPLAYS} {described(failure.before, Mode.AS_RUN)}, "
                    f"0/{REPLAYS} {described(whole, Mode.REFERENCE)}"
                )
                verdict = Verdict.ORDER_DEPENDENT if passes_alone else Verdict.BRITTLE
                found = Diagnosis(verdict, evidence, _NOT_SEARCHED, is_own_doing=True)
                return with_cause(failure, prober, found)
        return None


def _are_alike(one: Result, other: Result) -> bool:
    return one.message == other.message or bool(one.place and one.place == other.place)


def _have_one_cause(one: Result, other: Result) -> bool:
    """Whether two failures seem to have one cause. Assertions that read alike need not."""
    if one.place and (one.place, one.signature) == (other.place, other.signature):
        return True
    if not one.place or one.fingerprint.startswith("AssertionError"):
        return False
    return one.message == other.message


def not_retried(reason: str) -> Diagnosis:
    return Diagnosis(Verdict.INCONCLUSIVE, note=f"not retried, since {reason}", is_cut_short=True)
