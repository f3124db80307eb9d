"""`compare`: the same selection under plain pytest and under the runner."""

import json
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner import events
from testrunner.cli.arguments import Request
from testrunner.cli.run import run_units
from testrunner.cli.session import Notices, Session, open_session
from testrunner.diagnosis.bench import deadline_in
from testrunner.diagnosis.differences import Explainer, with_cure
from testrunner.diagnosis.failures import Witness
from testrunner.diagnosis.retry import bench_for
from testrunner.errors import UsageError
from testrunner.execution.scheduler import Policy, Scheduler, whole_files
from testrunner.model import ALL_DEVICES, ExitCode, Outcome, Result, Unit
from testrunner.planning.packing import longest_first
from testrunner.protocol import Task
from testrunner.reporting.comparison import ABSENT, ERROR, WHOLE_RUN, Comparison, Difference

_BUDGET = 600.0
_PYTEST = "pytest"  # In the place of a file, for the one worker that runs them all.


@dataclass
class _Side:
    """A consumer that keeps how one of the two runs went."""

    results: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    judged: dict[str, events.TestJudged] = field(default_factory=dict)
    report: str = ""
    exit_code: ExitCode = ExitCode.PASSED

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.report = event.report_dir
            case events.TestFinished(result=result) if "::" in result.id:
                self.results[result.id] = replace(result, detail="", leaks=(), clues=())
            case events.TestFinished(result=result):
                self.errors[result.id] = "could not be collected"
            case events.TestJudged():
                self.judged[event.id] = event
            case events.UnitFinished(file=file, error=error) if error:
                self.errors[file] = error.partition("\n")[0].removesuffix(":")

    def outcome(self, test_id: str) -> str:
        return self.results[test_id].outcome.value if test_id in self.results else ABSENT


def execute(request: Request) -> ExitCode:
    if request.is_interactive:
        raise UsageError("compare runs the tests twice, so it takes neither -s nor a debugger")
    request.flags.keep_going, request.flags.maxfail = True, 0
    notify = Notices()
    with open_session(request, notify) as session:
        _say("Running under plain pytest")
        theirs, ours = _under_pytest(session), _Side()
        units = sorted(longest_first(session.units), key=lambda unit: unit.serial)
        witness = Witness(units, lambda r: theirs.outcome(r.id) not in (r.outcome.value, ABSENT))
        _say("Running under the runner")
        ours.exit_code = run_units(session, units, notify, time.monotonic(), [ours, witness])
        differences = [
            *_of_tests(session, theirs, ours, witness),
            *_of_files(session, theirs, ours),
        ]
        if session.interrupts.count:
            raise KeyboardInterrupt
    if theirs.exit_code != ours.exit_code and not differences:
        codes = (f"exit {int(side.exit_code)}" for side in (theirs, ours))
        excused = ", ".join(test for test, judged in ours.judged.items() if judged.is_excused)
        cause = f"the failure of {excused} is excused" if excused else "they select other tests"
        differences.append(Difference(WHOLE_RUN, next(codes), next(codes), cause))
    count = len({*theirs.results, *ours.results})
    comparison = Comparison(count, differences, theirs.exit_code, ours.exit_code, ours.report)
    if request.flags.json:
        print(json.dumps(comparison.document(), indent=2))
    else:
        comparison.print(shows_all=request.flags.each_test)
    return ExitCode.FAILED if differences else ExitCode.PASSED


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _under_pytest(session: Session) -> _Side:
    """One cold process. In a PyTorch checkout, one for each file, which runs as a script."""
    template = replace(session.workers.template, task=Task.REFERENCE, measuring=None)
    units = [replace(unit, devices=ALL_DEVICES) for unit in whole_files(session.units)]
    if not session.project.is_pytorch:
        args = (*template.pytest_args, *_targets(session))
        template = replace(template, is_bare=True, pytest_args=args)
        units = [Unit(_PYTEST, serial=True, devices=ALL_DEVICES)] * bool(units)
    side = _Side()
    workers = replace(session.workers, template=template, are_cold=True, cold_variables=())
    scheduler = Scheduler(workers, Policy(1), session.interrupts, side)
    scheduler.run(units)
    if session.interrupts.count:
        raise KeyboardInterrupt
    if scheduler.rejection:
        raise UsageError(scheduler.rejection)
    if scheduler.has_failed:
        side.exit_code = ExitCode.FAILED
    elif not scheduler.selected and not session.project.is_pytorch:
        side.exit_code = ExitCode.NOTHING_SELECTED
    return side


def _targets(session: Session) -> list[str]:
    """None where the user has chosen nothing, so that pytest shows what the runner overlooks."""
    project, found = session.project, session.discovered
    is_chosen = found.is_narrowed or project.root_is_stated or session.settings.exclude
    if not is_chosen and project.home == Path.cwd():
        return []
    pairs = ((file, inner) for file, select in found.picks.items() for inner in select or [""])
    return [f"{file}::{inner}" if inner else str(file) for file, inner in pairs]


def _of_tests(
    session: Session, theirs: _Side, ours: _Side, witness: Witness
) -> Iterator[Difference]:
    shared = [test for test in theirs.results if test in ours.results]
    explainer, budget = Explainer(shared), session.settings.retry_budget
    deadline, causes = deadline_in(_BUDGET if budget is None else budget), {}
    if witness.failures:
        _say("Looking for the causes of the differences")
    for failure in witness.failures:
        test = failure.result.id
        if Outcome.NOT_RUN in (failure.result.outcome, theirs.results[test].outcome):
            continue
        bench = bench_for(failure, session.workers, session.interrupts, lambda _: None, 1)
        bench.tests, bench.deadline = shared, deadline
        causes[test] = explainer.cause(failure, theirs.results[test], ours.judged.get(test), bench)
    for test in {**theirs.results, **ours.results}:
        if (outcomes := (theirs.outcome(test), ours.outcome(test)))[0] != outcomes[1]:
            cause = causes.get(test) or _why_unrun(session, test, theirs, ours)
            yield Difference(test, *outcomes, cause)


def _why_unrun(session: Session, test: str, theirs: _Side, ours: _Side) -> str:
    file = test.partition("::")[0]
    for side, who in ((ours, "here"), (theirs, "under pytest")):
        if side.outcome(test) in (ABSENT, Outcome.NOT_RUN.value):
            if error := side.errors.get(file):
                return f"{who}, {file}: {error}"
            if test in side.results:
                return f"{who}, {side.results[test].message}"
    if all(unit.file != file for unit in session.units):
        return with_cure(f"{file} lies outside {os.path.relpath(session.project.root)}", "root: .")
    return (
        f"{file} has other tests when it is collected with the rest of the suite, whose imports "
        "or hooks make the difference"
    )


def _of_files(session: Session, theirs: _Side, ours: _Side) -> Iterator[Difference]:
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
