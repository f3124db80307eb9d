"""Why a test ends in one way under plain pytest, and in another under the runner."""

from collections.abc import Sequence

from testrunner import events
from testrunner.diagnosis.causes import cause_and_cure, cause_in_the_worker
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.search import Search
from testrunner.diagnosis.trials import Lab, Mode, Stopped, Trial
from testrunner.diagnosis.verdict import Arm, IsHit
from testrunner.model.results import LEAKED, Result
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.reporting.text.comparison import with_cure

_CHANCE = (
    "its outcome under pytest did not recur when a worker ran the same tests again; it may hang on "
    "time, on random numbers, or on what sets a worker apart, such as xdist's variables"
)


class Explainer:
    def __init__(self, reference: Sequence[str]) -> None:
        """`reference` are the tests that both ran, in pytest's order."""
        self._reference = reference
        self._solved: list[Diagnosis] = []

    def cause(
        self, ours: Failure, theirs: Result, judged: events.TestJudged | None, prober: Prober
    ) -> str:
        found = judged.diagnosis if judged else None
        if found and found.cause:
            return with_cure(found.cause, found.cure)
        if found and found.verdict is Verdict.FLAKY:
            return f"it is flaky ({found.evidence})"
        if ours.result.is_listed:
            return with_cure("it is among the expected failures", "take it off that list")
        if ours.result.fingerprint == LEAKED:
            return with_cure(f"it {ours.result.message}", "on_leak: warn")
        if torn_down := ours.result.torn_down or theirs.torn_down:
            return (
                f"the tear-down of {torn_down} fails, and pytest charges that to the test that is "
                "running then, which is another one here"
            )
        try:
            return self._by_search(ours, theirs, prober)
        except Stopped as stop:
            return f"it was not examined, as {stop}"

    def _by_search(self, ours: Failure, theirs: Result, prober: Prober) -> str:
        victim = ours.result.id
        file = ours.unit.file
        lab = prober.lab(victim)

        def is_hit(trial: Trial) -> bool:
            return trial.outcome is theirs.outcome

        (alone,) = lab.run([()], Mode.NO_RESET)
        if is_hit(alone):
            return self._by_our_order(ours, lab, alone)
        before = tuple(self._reference[: self._reference.index(victim)])
        own = tuple(test for test in before if test.startswith(f"{file}::"))
        for solved in self._solved:
            is_possible = all(step in before for step in solved.order)
            if is_possible and is_hit(lab.run([solved.order], Mode.NO_RESET)[0]):
                return with_cure(*cause_and_cure(ours, solved))
        for order in dict.fromkeys((own, before)):
            if not order:
                continue
            arm = Arm(order, Mode.NO_RESET, lab.run([order], Mode.NO_RESET))
            if arm.count(is_hit) and (found := _minimal(lab, arm, is_hit, victim, alone)):
                self._solved.append(found)
                return with_cure(*cause_and_cure(ours, found))
        if is_hit(lab.run([own], Mode.REFERENCE)[0]):
            return with_cure(*cause_in_the_worker(lab, own, is_hit))
        if unlike := prober.reader.unlike.get(victim):
            return f"pytest ran first, and here {unlike}"
        return _CHANCE

    def _by_our_order(self, ours: Failure, lab: Lab, alone: Trial) -> str:
        """Alone the test ends as under pytest, so look for the cause in what ran before it here."""

        def is_hit(trial: Trial) -> bool:
            return trial.outcome is ours.result.outcome

        arm = Arm(ours.before, Mode.AS_RUN, lab.run([ours.before], Mode.AS_RUN))
        if not arm.count(is_hit):
            return "its outcome here did not recur, so it varies from run to run"
        found = _minimal(lab, arm, is_hit, ours.result.id, alone) if ours.before else None
        return with_cure(*cause_and_cure(ours, found or Diagnosis(None)))


def _minimal(lab: Lab, arm: Arm, is_hit: IsHit, victim: str, alone: Trial) -> Diagnosis | None:
    search = Search(lab, [arm], is_hit, arm.trials[0].message)
    search.minimise()
    if not search.confirm():
        return None
    found = Diagnosis(None, order=search.smallest, culprits=search.culprits(victim))
    return search.explain(found, alone)
