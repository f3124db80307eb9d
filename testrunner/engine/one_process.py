"""Runs tests again in the session's own process, where nothing is forked, reset or isolated."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from testrunner import events
from testrunner.engine.run import Run
from testrunner.execution.pool import Pool
from testrunner.execution.probes import run_probes
from testrunner.execution.work_queue import Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.ids import TestId
from testrunner.model.results import ExitCode, Outcome, Result
from testrunner.model.units import Unit, Watch
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.protocol.to_worker import Probe

_CAUSE = "its worker is a fork of the session"


def run_in_one_process(
    pool: Pool, setup: WorkerSetup, tests: Sequence[str], probe: Probe | None = None
) -> list[Result]:
    setup = setup.without_reset().assigning(is_in_place=True, watch=Watch.NOTHING)
    return _run(pool, setup, tests, probe)


def _run(pool: Pool, setup: WorkerSetup, tests: Sequence[str], probe: Probe | None) -> list[Result]:
    files = tuple(dict.fromkeys(TestId.parse(test).file for test in tests))
    unit = Unit("session", tests=tuple(tests), imports=files, takes_imports=True)
    reports = run_probes(pool, replace(setup, logs=None), [Work(unit, probe=probe)], inf)
    return reports[0].results if reports else []


class ForkVictims:
    """Finds the tests that fail only because their worker is a fork.

    Trials are forks too, so no trial can show that.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._pool = run, run.engine.pool
        self._standing: dict[str, events.TestFinished] = {}
        self._consistent: dict[str, Diagnosis] = {}
        self._has_other_verdict = False  # A failure stands that is known not to be consistent.
        self._dropped: set[int] = set()  # These units leave nothing to the session's end.
        self._has_error = False

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(result=result) if result.outcome.is_failure:
                self._standing[result.id] = event
            case events.TestJudged(id=test_id, is_excused=True):
                self._standing.pop(test_id, None)
            case events.TestJudged(_, test_id, found) if found.verdict is Verdict.CONSISTENT:
                self._consistent[test_id] = found
            case events.TestJudged(diagnosis=found) if not found.is_cut_short:
                self._has_other_verdict = True
            case events.UnitFinished(unit):
                self._has_error |= bool(event.error)
                if event.host and event.forked and not event.is_kept:
                    self._dropped.add(unit)
            case events.RunStopping():
                self._has_error = True

    def excuse(self, everything: Sequence[str]) -> bool:
        """Excuses the fork's victims, if they are all that fails the run.

        Returns whether it has run `everything` to find that out.
        """
        if not (
            self._may_explain_all_failures()
            and self._one_passes_in_place()
            and self._all_fail_again()
        ):
            return False
        results = run_in_one_process(self._pool, self._run.setup, everything, Probe(""))
        for result in filter(_is_a_sound_pass, results):
            if failure := self._standing.get(result.id):
                self._announce(failure)
        if not self._standing:
            self._run.exit_code = ExitCode.PASSED
        return True

    def _may_explain_all_failures(self) -> bool:
        failures = self._standing.values()
        are_plain = all(
            each.result.outcome is Outcome.FAILED and each.unit in self._dropped
            for each in failures
        )
        is_judged = not self._standing.keys().isdisjoint(self._consistent)
        return are_plain and is_judged and not (self._has_error or self._has_other_verdict)

    def _one_passes_in_place(self) -> bool:
        test = next(test for test in self._consistent if test in self._standing)
        probe = Probe(test, self._run.setup.template.timeout)
        return any(
            map(_is_a_sound_pass, run_in_one_process(self._pool, self._run.setup, [test], probe))
        )

    def _all_fail_again(self) -> bool:
        """A test that was never retried might pass a second time in any process."""
        untried = [test for test in self._standing if test not in self._consistent]
        if not untried:
            return True
        results = _run(self._pool, self._run.setup, untried, Probe(""))
        return {result.id for result in results if result.outcome.is_failure} == set(untried)

    def _announce(self, failure: events.TestFinished) -> None:
        test = failure.result.id
        earlier = self._consistent.get(test, Diagnosis(None, "failed 1/1"))
        found = Diagnosis(
            Verdict.INCONCLUSIVE,
            evidence=f"{earlier.evidence}, 0/1 in the session's own process",
            note=f"it fails only because {_CAUSE}",
            is_own_doing=True,
            cause=_CAUSE,
            cure="run with --no-fork",
        )
        self._run.emit(events.TestJudged(failure.unit, test, found, is_excused=True))


def _is_a_sound_pass(result: Result) -> bool:
    return result.outcome is Outcome.PASSED and not (result.changed_file or result.is_renamed)
