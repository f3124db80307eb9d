"""Gives one failure of a run a verdict by trials of its own, as many as the budget allows."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from testrunner.diagnosis import causes
from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.cures import cure_by_reset
from testrunner.diagnosis.excuses import FLAKY_CRASH, RetryRules
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.concurrency import can_overlap
from testrunner.diagnosis.probes.for_failures import order_under_pytest
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Order, Stopped, described, is_import
from testrunner.diagnosis.verdict import Case
from testrunner.metadata import WITHIN_A_FILE
from testrunner.model.results import Outcome
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.support.records import frozen

REPLAYS = 2  # Trials in each circumstance, where a test is not tried alone.

_NEEDS_REPEATING = "it fails the first time in a process, and passes when it is repeated there"
_READS_LEFTOVERS = (
    "it fails every time, alone too, and reads {}, which has changed since the run began; "
    "with that file as it was, `bisect` tells whether another test is to blame"
)
_FURTHER_TRIALS = 4  # A quick test gets these too, to see whether it is flaky.
_COLD_START = 5.0  # Seconds that a new process takes to start, with torch.
_CHEAP_REPLAY = 1.0  # Seconds.
_MOST_HELPERS = 100


@frozen
class OwnTrials:
    failure: Failure
    prober: Prober
    rules: RetryRules
    is_decisive: bool  # No failure stands yet, so this verdict may decide the exit code.

    def diagnosis(self) -> Diagnosis:
        failure, prober = self.failure, self.prober
        result = failure.result
        if result.torn_down:
            try:
                return self._of_tear_down()
            except Stopped as stop:
                return stop.diagnosis()
        case = self._case()
        diagnosis = self._searched(case)
        if diagnosis.verdict is Verdict.CONSISTENT and result.outcome is Outcome.FAILED:
            with suppress(Stopped):
                if prober.passes_when_repeated(result.id):
                    if case.trials_alone == 1:  # That is too few to tell it from a flaky test.
                        diagnosis = self._searched(replace(case, trials_alone=None))
                    if diagnosis.verdict is Verdict.CONSISTENT:
                        return replace(diagnosis, verdict=Verdict.BRITTLE, note=_NEEDS_REPEATING)
        changed_file = prober.reader.changed_files.get(result.id)
        if diagnosis.verdict is Verdict.CONSISTENT and changed_file:
            return replace(diagnosis, note=_READS_LEFTOVERS.format(changed_file))
        return diagnosis

    def _case(self) -> Case:
        failure, prober = self.failure, self.prober
        result = failure.result
        can_spare = self.rules.budget.can_spare
        is_decisive = self.is_decisive
        is_repeated_later = failure.unit.launch.reruns and result.outcome is Outcome.FAILED
        flake = Verdict.FLAKY if result.outcome is Outcome.FAILED else FLAKY_CRASH
        trials_alone: int | None = 1
        if is_decisive and flake in self.rules.excused and not is_repeated_later:
            trials_alone = None
        elif can_spare(_FURTHER_TRIALS * result.duration):
            trials_alone = 1 + _FURTHER_TRIALS
        if not prober.setup.sessions_of(failure.unit):
            prober.needs_cold = is_decisive or can_spare(_COLD_START)
        if is_decisive:
            is_replay_cheap = failure.file.seconds < _CHEAP_REPLAY
        else:
            is_replay_cheap = can_spare(failure.past.seconds + failure.seconds + result.duration)
        excused = self.rules.excused
        is_order_decisive = (flake in excused) != (Verdict.ORDER_DEPENDENT in excused)
        return Case(
            victim=result.id,
            order=failure.before,
            reset=prober.setup.template.separation.reset,
            failure=result.signature,
            is_replayed=True,
            hint=result.detail,
            whole=partial(order_under_pytest, failure, prober),
            likely_help=None if is_replay_cheap else self._likely_help,
            tries_cold=prober.pool.launcher.forks and prober.needs_cold,
            trials_alone=trials_alone,
            can_repeat_replay=lambda: (
                is_order_decisive or can_spare(_FURTHER_TRIALS * failure.seconds)
            ),
            may_be_own=self.rules.if_own_doing,
        )

    def _searched(self, case: Case) -> Diagnosis:
        prober = self.prober
        deadlines = self.rules.budget.start(is_decisive=self.is_decisive)
        prober.limit(deadlines)
        is_searching = False

        def on_progress(found: Diagnosis) -> None:
            """The verdict is in, and the search for its culprits decides nothing."""
            nonlocal is_searching
            if is_searching:
                return
            is_searching = True
            prober.limit(self.rules.budget.start(is_decisive=False))
            # Trials that collide could spoil the verdict, and with it an excuse.
            may_be_excused = found.is_own_doing or found.verdict in self.rules.excused
            slots = prober.pool.free_slots
            if slots > 1 and not may_be_excused and can_overlap(prober.setup, prober.unit):
                prober.width = slots
            if found.is_own_doing and self.rules.budget.stated:
                # The search must not spend what it takes to excuse this failure and the others.
                prober.deadline = (2 * self.rules.budget.now() + deadlines.of_all) / 3

        diagnosis = diagnose(prober.lab(case.victim), case, on_progress)
        prober.width = 1
        return diagnosis

    def _of_tear_down(self) -> Diagnosis:
        """Judge a tear-down's error. It is not this test's, so a pass alone would prove nothing."""
        failure, prober = self.failure, self.prober
        victim = failure.result.id
        order = failure.before
        lab = prober.lab(victim)
        what = f"the tear-down of {failure.result.torn_down}"
        for count in range(REPLAYS):
            if lab.run([order], Mode.AS_RUN)[0].passed:
                evidence = f"failed {count}/{count + 1} {described(order, Mode.AS_RUN)}"
                return Diagnosis(Verdict.FLAKY, evidence, f"{what} fails only sometimes")
        evidence = f"failed {REPLAYS}/{REPLAYS} {described(order, Mode.AS_RUN)}"
        if all(prober.passes_whole(victim) for _ in range(REPLAYS)):
            note = f"{what} relies on what the tests leave behind"
            evidence += f", 0/{REPLAYS} in its whole file{Mode.REFERENCE.value}"
            return Diagnosis(Verdict.BRITTLE, evidence, note, is_own_doing=True)
        note = f"{what} fails, which pytest charges to the test that is running then"
        return Diagnosis(Verdict.CONSISTENT, evidence, note)

    def _likely_help(self, whole: Order) -> Order:
        """The steps of pytest's order whose effects the runner has kept from the victim."""
        failure, prober = self.failure, self.prober
        tests = [step for step in whole if not is_import(step)]
        is_apart = failure.unit.isolation in WITHIN_A_FILE or (
            failure.was_split and not prober.setup.template.conventions.divides_files
        )
        if is_apart or failure.passes_after is not None:
            return whole
        suspects = failure.file.suspects | failure.past.suspects
        kept = set([test for test in tests if test in suspects][-_MOST_HELPERS:])
        if failure.was_split:
            kept.update(tests[-_MOST_HELPERS:])
        return tuple(step for step in whole if is_import(step) or step in kept)


def with_cause(failure: Failure, prober: Prober, found: Diagnosis) -> Diagnosis:
    """Add to the diagnosis what the runner did to the test, and which setting would spare it."""
    if found.is_own_doing and not found.cause:
        cause, cure = causes.cause_and_cure(failure, found)
        return replace(found, cause=cause, cure=cure)
    if found.reset and not found.cure:
        return replace(found, cure=cure_by_reset(prober, found, failure.result.id))
    return found
