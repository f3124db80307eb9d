"""Repeats each disabled test, and looks for its polluter, for `--rerun-disabled-tests`."""

from collections import Counter
from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.probes.prober import Prober, deadline_in
from testrunner.diagnosis.trials import Stopped
from testrunner.diagnosis.verdict import Case
from testrunner.engine.engine import Engine
from testrunner.engine.run import Run
from testrunner.execution.unit_batch import Policy
from testrunner.model.results import ExitCode, Outcome
from testrunner.model.units import WHOLE, Unit
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.reporting.masking import masking
from testrunner.support.wording import counted

_BUDGET = 1800.0


def rerun_disabled(engine: Engine, units: list[Unit]) -> ExitCode:
    """A disabled test is expected to fail, so no failure fails the run."""
    units = [unit for unit in units if not engine.profile.is_entry(unit.file)]
    units = [unit for unit in units if not (unit.launch.must_fail or unit.launch.handler)]
    run = Run(engine, units)
    for_ci = masking(events.broadcast(*engine.profile.consumers(units)), engine.secrets)
    with run.reporting(*engine.profile.uploaders()):
        seen = _Repetitions(run.emit)
        policy = Policy(engine.jobs, excuse=lambda: _judge_all(run, seen))
        # Upstream's statistics count a case for each repetition.
        run.execute(policy, events.broadcast(for_ci, seen), may_fail=False)
        run.add_to_history(has_passed=False)
    return run.exit_code


class _Repetitions:
    """Passes on each test once, and its repetitions as further attempts."""

    def __init__(self, emit: events.Consumer) -> None:
        self.outcomes: dict[str, Counter[Outcome]] = {}
        self.first: dict[str, events.TestFinished] = {}
        self._emit = emit
        self._announced: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitCollected(_, tests) | events.UnitLeft(_, tests):
                new = [test for test in dict.fromkeys(tests) if test not in self._announced]
                if isinstance(event, events.UnitCollected):
                    self._announced.update(new)
                event = replace(event, tests=tuple(new))
            case events.TestStarted(id=test_id) if test_id in self.first:
                return
            case events.TestFinished(result=result):
                seen = self.outcomes.setdefault(result.id, Counter())
                seen[result.outcome] += 1
                if self.first.setdefault(result.id, event) is not event:
                    detail = result.detail if seen[result.outcome] == 1 else ""
                    event = events.TestRetried("repeated", replace(result, detail=detail))
        self._emit(event)


def _judge_all(run: Run, seen: _Repetitions) -> int:
    engine, budget = run.engine, run.engine.settings.retry_budget
    everything = replace(engine.profile.briefing.filters, repeats=None, disabled={})
    engine.go_on_with_trials(*everything.arguments(run.setup.scratch / "all.json"))
    setup = replace(engine.setup.assigning(reset=False), logs=run.setup.logs)
    deadline = deadline_in(engine.pool, _BUDGET if budget is None else budget)
    probers: dict[tuple[str, str], Prober] = {}
    for test_id, first in seen.first.items():
        outcomes = seen.outcomes[test_id]
        failures = sum(count for outcome, count in outcomes.items() if outcome.is_failure)
        runs = failures + outcomes[Outcome.PASSED]
        evidence = f"{failures} of {counted(runs, 'repetition')} failed"
        if 0 < failures < runs:
            diagnosis = Diagnosis(Verdict.FLAKY, evidence)
        elif runs and engine.settings.retry:
            unit = next(u for u in run.units if u.file == first.file and u.takes(test_id))
            prober = Prober(engine.pool, setup, replace(unit, part=WHOLE), run.emit)
            prober = probers.setdefault(unit.key, replace(prober, deadline=deadline))
            diagnosis = _in_its_file(prober, test_id)
            diagnosis = replace(diagnosis, evidence=f"{evidence}; {diagnosis.evidence}".strip("; "))
        else:
            diagnosis = Diagnosis(None, evidence)
        if failures or diagnosis.verdict not in (None, Verdict.INCONCLUSIVE):
            diagnosis = replace(diagnosis, verdict=diagnosis.verdict or Verdict.INCONCLUSIVE)
            command = run.reruns.showing(test_id, diagnosis)
            run.emit(events.TestJudged(first.unit, test_id, diagnosis, True, command))
        elif runs:
            doubt = ""
            if diagnosis.verdict:
                doubt = f"; not tried after the rest of its file: {diagnosis.note}"
            run.emit(events.Notice(f"{test_id} passes: {diagnosis.evidence}{doubt}"))
    return 0


def _in_its_file(prober: Prober, test_id: str) -> Diagnosis:
    """Tries the test in its file's order without reset, as it ran when it was disabled."""
    try:
        if prober.pool.launcher.now() > prober.deadline or prober.pool.interrupts.count:
            raise Stopped("the budget is spent")
        order = prober.reachable(test_id, prober.whole_order(test_id) or ())
    except Stopped as stop:
        return stop.diagnosis()
    return diagnose(prober.lab(test_id), Case(test_id, order, reset=False))
