"""Runs the same selection under plain pytest and under the runner, each on the same files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner import events
from testrunner.diagnosis.differences import Explainer
from testrunner.diagnosis.failure_log import FailureLog
from testrunner.diagnosis.probes.for_failures import prober_for
from testrunner.diagnosis.probes.prober import deadline_in
from testrunner.engine.commands.reference import Typed, run_apart, under_pytest
from testrunner.engine.engine import Engine
from testrunner.engine.ordering import by_priority
from testrunner.engine.profiles.base import Profile
from testrunner.engine.request import Request
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.engine.startup import build_engine, open_profile
from testrunner.errors import UsageError
from testrunner.execution.accounting.endings import PYTEST_NO_TESTS, PYTEST_USAGE
from testrunner.execution.processes.plain_pytest import PytestRun
from testrunner.execution.undo.restorer import Restorer
from testrunner.execution.undo.undo_record import recover
from testrunner.ids import TestId, renamings
from testrunner.model.results import ExitCode, Outcome, Result
from testrunner.planning.joining import joined
from testrunner.reporting import directory
from testrunner.reporting.layout import PYTESTS_LOG
from testrunner.reporting.masking import masked
from testrunner.reporting.text.comparison import (
    ABSENT,
    ERROR,
    WHOLE_RUN,
    Comparison,
    Difference,
)
from testrunner.support.disk.kept import Kept
from testrunner.support.log_text import tail
from testrunner.support.notices import say

_BUDGET = 600.0
_UNCOLLECTED = "could not be collected"


@dataclass
class _Side:
    """A consumer that keeps how one of the two runs went."""

    results: dict[str, Result] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    judged: dict[str, events.TestJudged] = field(default_factory=dict)
    exit_code: int = 0
    overwritten: set[str] = field(default_factory=set)  # The run has destroyed these files' bytes.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(result=result) if "::" in result.id:
                self.results[result.id] = replace(result, detail="", leaks=(), clues=())
            case events.TestFinished(result=result):
                self.errors[result.id] = _UNCOLLECTED
            case events.TestJudged():
                self.judged[event.id] = event
            case events.GateFailed(gate, reason):
                self.errors[gate] = reason.partition("\n")[0]
            case events.UnitFinished(file=file, error=error) if error:
                self.errors[file] = error.partition("\n")[0].removesuffix(":")

    def outcome(self, test_id: str) -> str:
        return self.results[test_id].outcome.value if test_id in self.results else ABSENT

    def put_files_back(self, restorer: Restorer) -> None:
        lost = restorer.lost_files()
        self.overwritten |= lost.intersection(restorer.put_back())


def compare(request: Request, typed: Typed) -> Comparison:
    if request.output.report_dir:
        directory.refuse_if_in_use(Path(request.output.report_dir))
    with open_profile(request) as profile:
        recover(profile.project.state, profile.notify)
        with profile.restoring(Kept.new(profile.project.state)) as restorer:
            return masked(_Comparer(profile, restorer).compare(typed), profile.secrets)


class _Comparer:
    def __init__(self, profile: Profile, restorer: Restorer) -> None:
        self._profile, self._restorer = profile, restorer
        self._theirs, self._ours = _Side(), _Side()
        self._pytest: PytestRun | None = None

    def compare(self, typed: Typed) -> Comparison:
        say("Running under plain pytest")
        # pytest goes first, since a session of the runner's might hold a port or move a file.
        if self._profile.is_one_session:
            self._restorer.expect_changes()
            self._pytest = under_pytest(self._profile, typed)
            self._theirs.put_files_back(self._restorer)
            self._theirs.exit_code = self._pytest.exit_code if self._pytest else PYTEST_NO_TESTS
        with ExitStack() as cleanup:
            self._restorer.expect_changes()
            try:
                engine = build_engine(self._profile, cleanup, None)
            except UsageError as error:
                return self._refused(error)
            return self._compare_with(engine)

    def _compare_with(self, engine: Engine) -> Comparison:
        theirs, ours = self._theirs, self._ours
        self._run_apart(engine)
        if self._pytest:
            self._take(self._pytest, engine.discovered.suite.rootdir)
        units = joined(by_priority(engine), engine.setup.files)
        log = FailureLog(units, lambda r: theirs.outcome(r.id) not in (r.outcome.value, ABSENT))
        say("Running under the runner")
        engine.restart_clock()
        run = Run(engine, units, has_console=False)
        try:
            ours.exit_code = run_shard(run, ours, log)
        except UsageError as error:
            if not run.rejection:
                raise
            return self._refused(error)
        ours.put_files_back(self._restorer)
        if self._pytest:
            run.add_log(self._profile.scratch / PYTESTS_LOG, PYTESTS_LOG)
        for name, our_name in renamings(list(theirs.results), list(ours.results)).items():
            theirs.results[our_name] = theirs.results.pop(name)
        differences = [
            *self._differences_in_tests(engine, log),
            *self._differences_in_errors(),
            *self._differences_in_files(),
        ]
        if engine.pool.interrupts.count:
            raise KeyboardInterrupt
        if not (differences or _agree(theirs.exit_code, ours.exit_code)):
            differences.append(self._difference_in_exit_codes(self._why_unlike()))
        count = len({*theirs.results, *ours.results})
        return Comparison(count, differences, theirs.exit_code, ours.exit_code, str(run.directory))

    def _run_apart(self, engine: Engine) -> None:
        theirs = self._theirs
        if self._profile.is_one_session and not any(
            unit.launch.other_root_path for unit in engine.units
        ):
            return
        has_failed = run_apart(engine, theirs)
        theirs.put_files_back(self._restorer)
        self._restorer.expect_changes()
        engine.catch_up()
        if theirs.exit_code in (ExitCode.PASSED, PYTEST_NO_TESTS) and (
            has_failed or theirs.results
        ):
            theirs.exit_code = ExitCode.FAILED if has_failed else ExitCode.PASSED

    def _take(self, run: PytestRun, rootdir: Path) -> None:
        """Takes pytest's results, under the ids that the runner has for these tests."""

        def as_ours(name: str) -> str:
            test = TestId.parse(name)
            return str(test.with_file(Path(os.path.relpath(test.file, rootdir)).as_posix()))

        why = f"pytest.exit was called: {run.halted}" if run.halted else self._pytests_last_line()
        unrun = (Result(test, Outcome.NOT_RUN, message=why) for test in run.unrun)
        for result in (*run.results.values(), *unrun):
            self._theirs.results[as_ours(result.id)] = replace(result, id=as_ours(result.id))
        self._theirs.errors.update(dict.fromkeys(map(as_ours, run.broken), _UNCOLLECTED))

    def _refused(self, error: UsageError) -> Comparison:
        """The runner does not take the command line. That is a difference if pytest does."""
        if not self._pytest or self._pytest.exit_code == PYTEST_USAGE:
            raise error
        self._ours.exit_code = ExitCode.USAGE
        difference = self._difference_in_exit_codes(f"the runner refuses the command: {error}")
        count = len(self._pytest.results)
        return Comparison(count, [difference], self._theirs.exit_code, ExitCode.USAGE, None)

    def _differences_in_tests(self, engine: Engine, log: FailureLog) -> Iterator[Difference]:
        theirs, ours = self._theirs, self._ours
        causes = self._search_for_causes(engine, log)
        for test in {**theirs.results, **ours.results}:
            if theirs.outcome(test) != ours.outcome(test):
                cause = causes.get(test) or self._why_unrun(engine, test)
                yield Difference(test, theirs.outcome(test), ours.outcome(test), cause)

    def _search_for_causes(self, engine: Engine, log: FailureLog) -> dict[str, str]:
        theirs, ours = self._theirs, self._ours
        shared = [test for test in theirs.results if test in ours.results]
        explainer, budget = Explainer(shared), engine.settings.retry_budget
        deadline = deadline_in(engine.pool, _BUDGET if budget is None else budget)
        causes = {}
        if log.failures:
            say("Looking for the causes of the differences")
            engine.go_on_with_trials()
        setup = engine.setup.undone_by(self._restorer).assigning(began=0.0)
        for failure in log.failures:
            test = failure.result.id
            if Outcome.NOT_RUN in (failure.result.outcome, theirs.results[test].outcome):
                continue
            prober = prober_for(failure, engine.pool, setup, lambda _: None)
            prober.tests, prober.deadline = shared, deadline
            judged = ours.judged.get(test)
            causes[test] = explainer.cause(failure, theirs.results[test], judged, prober)
        return causes

    def _why_unrun(self, engine: Engine, test: str) -> str:
        file = TestId.parse(test).file
        for side, who in ((self._ours, "here"), (self._theirs, "under pytest")):
            if side.outcome(test) in (ABSENT, Outcome.NOT_RUN.value):
                if error := side.errors.get(file):
                    return f"{who}, {file}: {error}"
                if test in side.results:
                    return f"{who}, {side.results[test].message}"
        if test in self._ours.results and test in self._theirs.results:
            return "its parameters change with each collection"
        if all(file not in unit.files for unit in engine.units):
            return f"the runner does not take {file}"
        if not any(other.startswith(f"{file}::") for other in self._theirs.results):
            return f"pytest does not take {file}; its last line is: {self._pytests_last_line()}"
        return f"{file} has other tests each time that it is collected"

    def _differences_in_errors(self) -> Iterator[Difference]:
        theirs, ours = self._theirs, self._ours
        has_failures = any(result.outcome.is_failure for result in theirs.results.values())
        is_session_bad = theirs.exit_code not in (ExitCode.PASSED, PYTEST_NO_TESTS) and not (
            has_failures or theirs.errors
        )
        if is_session_bad and not ours.errors:
            yield Difference(WHOLE_RUN, ERROR, "no error", self._why_unlike())
        for file, error in ours.errors.items():
            if file not in theirs.errors and not is_session_bad:
                cause = f"here, {file}: {error}"
                yield Difference(file, "no error", ERROR, cause)
        for file, error in theirs.errors.items():
            if file not in ours.errors:
                cause = f"under pytest, {file}: {error}"
                yield Difference(file, ERROR, "no error", cause)

    def _differences_in_files(self) -> Iterator[Difference]:
        cause = (
            "the run has destroyed what this file held, as when two sessions move it aside at "
            "once; compare has put it back, and an ordinary run would not"
        )
        for path in sorted(self._ours.overwritten - self._theirs.overwritten):
            yield Difference(os.path.relpath(path), "intact", "overwritten", cause)

    def _difference_in_exit_codes(self, cause: str) -> Difference:
        theirs, ours = self._theirs.exit_code, self._ours.exit_code
        return Difference(WHOLE_RUN, f"exit {theirs:d}", f"exit {ours:d}", cause)

    def _why_unlike(self) -> str:
        if excused := [test for test, judged in self._ours.judged.items() if judged.is_excused]:
            return f"the failure of {', '.join(excused)} is excused"
        return f"pytest's last line is: {self._pytests_last_line()}"

    def _pytests_last_line(self) -> str:
        lines = tail(str(self._profile.scratch / PYTESTS_LOG)).splitlines()
        return lines[-1].strip("= ") if lines else "no output"


def _agree(pytests: int, ours: int) -> bool:
    """pytest has more codes than the runner for a run that has gone wrong."""
    if {pytests, ours}.isdisjoint((ExitCode.PASSED, ExitCode.NOTHING_SELECTED)):
        return True
    return pytests == ours
