"""Diagnoses one failure: first its verdict, and then the search for its culprits."""

from collections.abc import Callable
from dataclasses import replace

from testrunner.diagnosis.search import Search
from testrunner.diagnosis.trials import Lab, Mode, Stopped
from testrunner.diagnosis.verdict import Case, Judge, passes
from testrunner.model.verdicts import Diagnosis, Verdict


def diagnose(
    lab: Lab, case: Case, on_progress: Callable[[Diagnosis], None] | None = None
) -> Diagnosis:
    """`on_progress` gets the verdict, and then each smaller order."""
    judge = Judge(lab, case)
    try:
        verdict = judge.verdict()
    except Stopped as stop:
        return stop.diagnosis(judge.evidence)
    found = Diagnosis(verdict, judge.evidence, judge.note, reset=case.reset, probes=1)
    found = replace(found, is_own_doing=judge.is_own_doing, cause=judge.cause, cure=judge.cure)
    if verdict not in (Verdict.ORDER_DEPENDENT, Verdict.BRITTLE):
        return replace(found, has_passed_as_run=judge.has_passed_as_run)
    arm = judge.shown_by[-1]
    found = replace(found, order=arm.order, reset=case.reset and arm.mode is not Mode.NO_RESET)
    if on_progress:
        on_progress(found)
    is_hit = passes if verdict is Verdict.BRITTLE else judge.fails_the_same
    hint = judge.hint(next(filter(is_hit, arm.trials)))
    search = Search(lab, judge.shown_by, is_hit, hint)
    if on_progress:
        search.on_smaller = lambda order: on_progress(replace(found, order=order))
    try:
        # Being in one process with its set-up may be all that it needs.
        if arm.mode is Mode.NO_RESET and (not arm.order or lab.run([()], arm.mode)[0].passed):
            return replace(found, order=())
        search.minimise()
        if search.confirm():
            found = replace(found, culprits=search.culprits(case.victim))
            found = replace(found, pollutes_itself=found.culprits == (case.victim,))
            found = search.explain(found, judge.alone.trials[0])
            if verdict is Verdict.ORDER_DEPENDENT:
                found = replace(found, cleaners=search.cleaners(case.possible_cleaners))
        else:
            note = "could not tell: the control run contradicts the search; the state may outlive "
            note += "the process"
            found = replace(found, verdict=Verdict.INCONCLUSIVE, note=note, is_own_doing=False)
            found = replace(found, has_passed_as_run=bool(judge.replay.count(passes)))
    except Stopped as stop:
        if not found.culprits:
            note = f"its culprits are not known yet, since {stop}"
            found = replace(found, note=note, is_cut_short=True)
    return replace(found, order=search.smallest, probes=search.probes)
