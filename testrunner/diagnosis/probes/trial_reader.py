"""Reads the results of probes as trials, and notes where their conditions were not the run's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from testrunner.diagnosis.trials import Trace, Trial
from testrunner.execution.pool import Pool
from testrunner.execution.probes import ProbeReport
from testrunner.model.results import DREW, EXTRA_IMPORT, Outcome, Result
from testrunner.support.wording import size

PASSES = (Outcome.PASSED, Outcome.XFAILED, Outcome.XPASSED)


@dataclass
class TrialReader:
    pool: Pool
    unlike: dict[str, str] = field(default_factory=dict)  # How a pass differed from the failure.
    changed_files: dict[str, str] = field(default_factory=dict)  # The one that each victim read.
    renamed: set[str] = field(default_factory=set)  # Victims whose ids change with each collection.
    has_ignored_tear_down: bool = False  # A tear-down failed, which was not held against a victim.
    _own_failures: set[str] = field(default_factory=set)  # Victims that no tear-down had failed.
    _out_of_memory: set[str] = field(default_factory=set)
    _seeds: dict[str, str] = field(default_factory=dict)

    def expect(self, failure: Result) -> None:
        """Remember the conditions of a failure, to compare those of its trials with them."""
        self._seeds[failure.id] = failure.seeds
        if failure.is_out_of_memory:
            self._out_of_memory.add(failure.id)
        if not failure.torn_down:
            self._own_failures.add(failure.id)

    def read_report(
        self, report: ProbeReport, victim: str, earlier: int = 0
    ) -> tuple[Result, Trial]:
        """The victim's result and trial. Its first `earlier` results are those of mere steps."""
        end = report.end
        headline = (end.error or "no test has its id this time").partition("\n")[0]
        positions = [index for index, each in enumerate(report.results) if each.id == victim]
        if earlier < len(positions):
            before = report.results[: positions[earlier]]
            result = report.results[positions[earlier]]
        else:
            before = report.results
            result = Result(victim, Outcome.NOT_RUN, message=headline)
        if result.outcome in PASSES:
            limit = self.pool.monitor.memory_limit or math.inf
            if end.ending and end.ending.is_at_exit:
                crash = Result(victim, Outcome.CRASHED, result.duration, headline, end.error or "")
                result = replace(crash, ending=end.ending)
            elif victim in self._out_of_memory and end.peak_memory > limit:
                # Memory is only sampled, so a short peak can slip through.
                self.unlike[victim] = f"it took {size(end.peak_memory)}, which is over memory_limit"
        result, trial = self.read_result(result)
        trial = replace(trial, seconds=end.duration, traces=tuple(_traces(report, before, victim)))
        return result, replace(trial, **vars(report.witnessed))

    def read_result(self, result: Result) -> tuple[Result, Trial]:
        """Read a result as a trial of its test. A test that failed by itself is judged alone."""
        if result.torn_down and result.id in self._own_failures:
            self.has_ignored_tear_down = True
            result = replace(result, outcome=result.own_outcome or result.outcome)
        failure = result.signature if result.outcome.is_failure else None
        passed = result.outcome in PASSES
        self.compare_conditions(result, passed)
        trial = Trial(passed, failure, message=result.message, outcome=result.outcome)
        return result, replace(trial, used_random_numbers=DREW in result.clues)

    def compare_conditions(self, result: Result, passed: bool) -> None:
        if result.is_renamed:
            self.renamed.add(result.id)
        if result.changed_file:
            self.changed_files[result.id] = result.changed_file
        if not passed:
            return
        if result.changed_file:
            self.unlike[result.id] = (
                f"it read {result.changed_file}, which has changed since the run began"
            )
        elif result.seeds != self._seeds.get(result.id, result.seeds):
            self.unlike[result.id] = f"a plugin drew other seeds for that process: {result.seeds}"
        elif result.is_renamed:
            self.unlike[result.id] = "its id, and so its parameters, change with each collection"


def _traces(report: ProbeReport, before: Sequence[Result], victim: str) -> Iterator[Trace]:
    """The state that the steps before the victim have left, in the order in which they left it."""
    wider = [leak for leak in report.end.leaks if not victim.startswith(f"{leak.scope}::")]
    for result, following in zip(before, [*(r.id for r in before[1:]), victim], strict=False):
        ended = (
            leak
            for leak in wider
            if result.id.startswith(f"{leak.scope}::")
            and not following.startswith(f"{leak.scope}::")
        )
        for clue in result.clues:
            yield Trace(result.id, clue, is_leak=False)
        for category in result.warnings:
            state = f"a {category} that may be given only once"
            yield Trace(result.id, state, is_leak=False, is_warning=True)
        for leak in (*result.leaks, *ended):
            if not leak.restored:
                is_import = leak.kind == EXTRA_IMPORT
                yield Trace(leak.scope, leak.state, is_leak=True, is_import=is_import)
