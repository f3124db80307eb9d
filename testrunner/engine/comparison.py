"""The same selection under plain pytest and under the runner."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.diagnosis.differences import Explainer
from testrunner.diagnosis.failures import FailureLog
from testrunner.diagnosis.prober import deadline_in
from testrunner.diagnosis.retry import prober_for
from testrunner.engine.engine import Engine
from testrunner.engine.ordering import as_pytest_arranges
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.model import ALL_DEVICES, ExitCode, Outcome, Result, Unit, whole_files
from testrunner.planning.joining import joined
from testrunner.planning.packing import longest_first
from testrunner.protocol.to_worker import Task
from testrunner.reporting.comparison import (
    ABSENT,
    ERROR,
    WHOLE_RUN,
    Comparison,
    Difference,
    with_cure,
)
from testrunner.support.notices import say

_BUDGET = 600.0
_PYTEST = "pytest"  # In the place of a file, for the one worker that runs them all.


@dataclass
class _Side:
    """A consumer that keeps how one of the two runs went."""

    results: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    judged: dict[str, events.TestJudged] = field(default_factory=dict)
    exit_code: ExitCode = ExitCode.PASSED

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(result=result) if "::" in result.id:
                self.results[result.id] = replace(result, detail="", leaks=(), clues=())
            case events.TestFinished(result=result):
                self.errors[result.id] = "could not be collected"
            case events.TestJudged():
                self.judged[event.id] = event
            case events.GateFailed(gate, reason):
                self.errors[gate] = reason.partition("\n")[0]
            case events.UnitFinished(file=file, error=error) if error:
                self.errors[file] = error.partition("\n")[0].removesuffix(":")

    def outcome(self, test_id: str) -> str:
        return self.results[test_id].outcome.value if test_id in self.results else ABSENT


def compare(engine: Engine) -> Comparison:
    say("Running under plain pytest")
    theirs, ours = _under_pytest(engine), _Side()
    units = sorted(longest_first(engine.units), key=lambda unit: unit.serial)
    units = joined(as_pytest_arranges(engine, units), engine.setup.files)
    log = FailureLog(units, lambda r: theirs.outcome(r.id) not in (r.outcome.value, ABSENT))
    say("Running under the runner")
    engine.began = time.monotonic()
    ours.exit_code = run_shard(run := Run(engine, units, has_console=False), ours, log)
    differences = [*_of_tests(engine, theirs, ours, log), *_of_files(theirs, ours)]
    if engine.pool.interrupts.count:
        raise KeyboardInterrupt
    if theirs.exit_code != ours.exit_code and not differences:
        codes = (f"exit {int(side.exit_code)}" for side in (theirs, ours))
        excused = ", ".join(test for test, judged in ours.judged.items() if judged.is_excused)
        cause = f"the failure of {excused} is excused" if excused else "they select other tests"
        differences.append(Difference(WHOLE_RUN, next(codes), next(codes), cause))
    count = len({*theirs.results, *ours.results})
    return Comparison(count, differences, theirs.exit_code, ours.exit_code, str(run.directory))


def _under_pytest(engine: Engine) -> _Side:
    """One cold process for all files, or else for each."""
    setup = replace(
        engine.setup.assigning(task=Task.REFERENCE, led=None), is_cold=True, cold_variables=()
    )
    units = [replace(unit, devices=ALL_DEVICES) for unit in whole_files(engine.units)]
    if engine.profile.is_one_session:
        whole = setup.with_arguments(*engine.pytests_targets()).assigning(is_bare=True).template
        adapted, abroad = setup.adapted, [unit for unit in units if unit.launch.abroad]
        setup = replace(
            setup, adapted=lambda u, rules: adapted(u, rules) if u.launch.abroad else whole
        )
        units = [Unit(_PYTEST, serial=True, devices=ALL_DEVICES)] * (units != abroad) + abroad
    side = _Side()
    batch = UnitBatch(engine.pool, setup, units, Policy(1), side)
    batch.run()
    engine.pool.raise_if_cut_off(batch)
    if batch.has_failed:
        side.exit_code = ExitCode.FAILED
    elif not batch.selected and engine.profile.needs_tests:
        side.exit_code = ExitCode.NOTHING_SELECTED
    return side


def _of_tests(engine: Engine, theirs: _Side, ours: _Side, log: FailureLog) -> Iterator[Difference]:
    shared = [test for test in theirs.results if test in ours.results]
    explainer, budget = Explainer(shared), engine.settings.retry_budget
    deadline, causes = deadline_in(engine.pool, _BUDGET if budget is None else budget), {}
    if log.failures:
        say("Looking for the causes of the differences")
        engine.renew_lead(is_same=True)
    for failure in log.failures:
        test = failure.result.id
        if Outcome.NOT_RUN in (failure.result.outcome, theirs.results[test].outcome):
            continue
        prober = prober_for(failure, engine.pool, engine.setup, lambda _: None)
        prober.tests, prober.deadline = shared, deadline
        causes[test] = explainer.cause(failure, theirs.results[test], ours.judged.get(test), prober)
    for test in {**theirs.results, **ours.results}:
        if (outcomes := (theirs.outcome(test), ours.outcome(test)))[0] != outcomes[1]:
            cause = causes.get(test) or _why_unrun(engine, test, theirs, ours)
            yield Difference(test, *outcomes, cause)


def _why_unrun(engine: Engine, test: str, theirs: _Side, ours: _Side) -> str:
    file = test.partition("::")[0]
    for side, who in ((ours, "here"), (theirs, "under pytest")):
        if side.outcome(test) in (ABSENT, Outcome.NOT_RUN.value):
            if error := side.errors.get(file):
                return f"{who}, {file}: {error}"
            if test in side.results:
                return f"{who}, {side.results[test].message}"
    if all(unit.file != file for unit in engine.units):
        return with_cure(f"{file} lies outside {os.path.relpath(engine.project.root)}", "root: .")
    return (
        f"{file} has other tests when it is collected with the rest of the suite, whose imports "
        "or hooks make the difference"
    )


def _of_files(theirs: _Side, ours: _Side) -> Iterator[Difference]:
    """What a hook does to pytest's one session, it may do to that of any file here."""
    for file in {**theirs.errors, **ours.errors}:
        if file in theirs.errors and file in ours.errors:
            continue
        if file in ours.errors and _PYTEST not in theirs.errors:
            cause = f"in a session of its own, {file}: {ours.errors[file]}"
            yield Difference(file, "no error", ERROR, cause)
        elif file in theirs.errors and not (file == _PYTEST and ours.errors):
            cause = f"in one session with the rest of the suite, {file}: {theirs.errors[file]}"
            yield Difference(WHOLE_RUN if file == _PYTEST else file, ERROR, "no error", cause)
