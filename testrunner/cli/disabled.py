"""Rerun-disabled mode: repeats each disabled test, and asks whose victim it is."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from testrunner import events
from testrunner.cli.reports import Report, keep_outcomes, open_report
from testrunner.cli.reruns import showing_command
from testrunner.cli.session import Notices, Session
from testrunner.diagnosis.bench import Bench, deadline_in
from testrunner.diagnosis.case import Case, diagnose
from testrunner.diagnosis.trials import Stopped
from testrunner.errors import UsageError
from testrunner.execution.scheduler import Policy, Scheduler
from testrunner.execution.workers import Workers
from testrunner.model import WHOLE, Diagnosis, ExitCode, Outcome, Unit, Verdict
from testrunner.pytorch.checkout import is_entry
from testrunner.reporting.chronicle import Chronicle
from testrunner.wording import counted

_BUDGET = 1800.0


def rerun_disabled(
    session: Session, units: Sequence[Unit], notify: Notices, start: float
) -> ExitCode:
    """A disabled test is expected to fail, so no failure fails the run."""
    dropin, chronicle = session.discovered.dropin, Chronicle()
    units = [u for u in units if not is_entry(u.file) and not u.launch.must_fail]
    for_ci = list(dropin.consumers(units)) if dropin else []
    with open_report(session, units, notify, [chronicle], start) as report:
        repetitions, workers = _Repetitions(report.emit), replace(session.workers, logs=report.logs)
        # Upstream's statistics count a case for each repetition.
        emit = events.broadcast(repetitions, *for_ci)
        scheduler = Scheduler(workers, Policy(session.jobs), session.interrupts, emit)
        scheduler.run(units)
        _judge_all(session, workers, units, repetitions, report)
        is_whole = not session.interrupts.count and not scheduler.rejection
        exit_code = ExitCode.PASSED if is_whole else ExitCode.INTERRUPTED
        keep_outcomes(session, chronicle, False, report, notify)
        report.finish(ExitCode.USAGE if scheduler.rejection else exit_code)
    if scheduler.rejection:
        raise UsageError(scheduler.rejection)
    return exit_code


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
                self._announced.update(new if isinstance(event, events.UnitCollected) else ())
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


def _judge_all(
    session: Session, workers: Workers, units: Sequence[Unit], seen: _Repetitions, report: Report
) -> None:
    everything = replace(session.filters, repeats=None, disabled={})
    args = (*workers.template.pytest_args, *everything.arguments(workers.scratch / "all.json"))
    workers = replace(workers, template=replace(workers.template, pytest_args=args, reset=False))
    budget = session.settings.retry_budget
    deadline = deadline_in(_BUDGET if budget is None else budget)
    benches: dict[tuple[str, str], Bench] = {}
    for test_id, first in seen.first.items():
        outcomes = seen.outcomes[test_id]
        failures = sum(count for outcome, count in outcomes.items() if outcome.is_failure)
        runs = failures + outcomes[Outcome.PASSED]
        evidence = f"{failures} of {counted(runs, 'repetition')} failed"
        if 0 < failures < runs:
            diagnosis = Diagnosis(Verdict.FLAKY, evidence)
        elif runs and session.settings.retry:
            unit = next(u for u in units if u.file == first.file and u.takes(test_id))
            bench = Bench(workers, replace(unit, part=WHOLE), session.interrupts, report.emit)
            bench = benches.setdefault(unit.key, replace(bench, deadline=deadline))
            diagnosis = _in_its_file(bench, test_id)
            diagnosis = replace(diagnosis, evidence=f"{evidence}; {diagnosis.evidence}".strip("; "))
        else:
            diagnosis = Diagnosis(None, evidence)
        if failures or diagnosis.verdict not in (None, Verdict.INCONCLUSIVE):
            diagnosis = replace(diagnosis, verdict=diagnosis.verdict or Verdict.INCONCLUSIVE)
            command = showing_command(session, test_id, diagnosis) if diagnosis.culprits else ""
            report.emit(events.TestJudged(first.unit, test_id, diagnosis, True, command))
        elif runs:
            doubt = f"; not tried after the rest of its file: {diagnosis.note}" * bool(
                diagnosis.verdict
            )
            report.emit(events.Notice(f"{test_id} passes: {diagnosis.evidence}{doubt}"))


def _in_its_file(bench: Bench, test_id: str) -> Diagnosis:
    """Without reset, since that is how it ran when it was disabled."""
    try:
        if time.monotonic() > bench.deadline or bench.interrupts.count:
            raise Stopped("the budget is spent")
        order = bench.reachable(test_id, bench.whole_order(test_id) or ())
    except Stopped as stop:
        return Diagnosis(Verdict.INCONCLUSIVE, note=str(stop), is_cut_short=True)
    return diagnose(bench.lab(test_id), Case(test_id, order, reset=False))
