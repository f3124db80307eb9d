"""Repeats a test in several circumstances until the evidence allows a verdict."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from testrunner.diagnosis.causes import cause_in_the_worker
from testrunner.diagnosis.evidence import is_significant
from testrunner.diagnosis.suspects import ranked_suspects
from testrunner.diagnosis.trials import Lab, Mode, Order, Trial, described, is_import, spread
from testrunner.ids import TestId
from testrunner.model.results import TIMED_OUT
from testrunner.model.verdicts import Verdict
from testrunner.support.records import frozen

# These limits hold for each arm. `bisect` goes on for longer, since a victim that fails once in
# six needs about 50 trials.
_MOST_TRIALS = 30
_MOST_TRIALS_IN_A_SEARCH = 150
_TRIALS_FOR_A_SECOND_HIT = 10
_TRIALS_FOR_A_SECOND_HIT_IN_A_SEARCH = 40
_FORKS_FOR_A_RARE_FAILURE = 24
_LONG_ORDER = 20
_REFERENCE_TRIALS = 2
_FORKS = 4
_QUICK, _SLOW = 2.0, 20.0  # Seconds a trial.

IsHit = Callable[[Trial], bool]


@dataclass
class Arm:
    """One circumstance, and its trials."""

    order: Order
    mode: Mode
    trials: list[Trial] = field(default_factory=list)
    # The trials that were forked after some of the order's steps, by the number of those.
    by_prefix: dict[int, Trial] = field(default_factory=dict)

    def count(self, is_hit: IsHit) -> int:
        return sum(map(is_hit, self.trials))

    @property
    def seconds(self) -> float:
        return sum(trial.seconds for trial in self.trials)

    @property
    def _seconds_each(self) -> float:
        return self.seconds / max(1, len(self.trials))

    @property
    def is_quick(self) -> bool:
        return self._seconds_each < _QUICK

    def affordable(self, quick: int, medium: int, slow: int) -> int:
        """Choose among three numbers of trials, by how long this arm's trials take."""
        if self.is_quick:
            return quick
        return medium if self._seconds_each < _SLOW else slow


def passes(trial: Trial) -> bool:
    return trial.passed


def fails(trial: Trial) -> bool:
    return trial.failure is not None


@frozen
class Case:
    """What is known of a failure before its trials, and how far those may go."""

    victim: str
    order: Order
    reset: bool  # Whether the trials restore global state between their tests.
    failure: str | None = None  # The fingerprint, if it has been seen to fail.
    is_replayed: bool = False  # It was seen after this order and under these conditions.
    hint: str = ""
    # What precedes the test under pytest: earlier files, and the rest of its own.
    whole: Callable[[], Order | None] = lambda: None
    # This picks the steps of that order that may make it pass. With None, all are tried.
    likely_help: Callable[[Order], Order] | None = None
    tries_cold: bool = False  # It is also tried in a new process, as the fork may be the cause.
    # How often it is tried alone if it fails there as after the order. None goes by its speed.
    trials_alone: int | None = None
    can_repeat_replay: Callable[[], bool] = lambda: True  # Asked if the first replay passes.
    # With these verdicts the runner may be to blame, so the test is also tried as under pytest.
    may_be_own: Collection[Verdict] = ()
    possible_cleaners: Sequence[str] = ()  # Tests that may undo what the polluter does.
    is_search: bool = False  # The command is `bisect`, which spends more trials on culprits.


class Judge:
    def __init__(self, lab: Lab, case: Case) -> None:
        order = case.order
        self.failure = case.failure
        self.alone = Arm((), Mode.AS_RUN)
        self.replay = Arm(order, Mode.AS_RUN) if order else self.alone
        # Where an order-dependent test fails, or a brittle one passes. The last is the shortest.
        self.shown_by = [self.replay]
        self.note = ""
        self._lab = lab
        self._case = case
        self._trials_alone = case.trials_alone
        self._reference: Arm | None = None
        self.is_own_doing = False  # The runner is to blame: it passes as pytest would run it.
        self.has_passed_as_run = False  # It has passed in a replay, but that led to no verdict.
        # These are set only where the cause is the worker, and not what other tests leave.
        self.cause = ""
        self.cure = ""
        self._arms = [self.alone, self.replay] if order else [self.alone]

    @property
    def evidence(self) -> str:
        parts: list[str] = []
        for arm in self._arms:
            if not arm.trials:
                continue
            same = arm.count(self.fails_the_same)
            failed = arm.count(fails)
            text = f"{same}/{len(arm.trials)} {described(arm.order, arm.mode)}"
            if different := failed - same:
                text += f" ({different} failed differently)"
            if idle := len(arm.trials) - failed - arm.count(passes):
                text += f" ({idle} skipped or not reached)"
            parts.append(text)
        return f"failed {', '.join(parts)}" if parts else ""

    def fails_the_same(self, trial: Trial) -> bool:
        return fails(trial) and trial.failure == self.failure

    def verdict(self) -> Verdict | None:
        """Run trials until there is a verdict. It is None if the test has never failed."""
        verdict = self._verdict()
        # If it sometimes passes as it was run, a pass under pytest's conditions would be luck.
        is_certain = verdict is Verdict.BRITTLE or not self.replay.count(passes)
        if verdict in self._case.may_be_own and is_certain and not self.is_own_doing:
            self.is_own_doing = self._passes_as_reference(_REFERENCE_TRIALS)
        return verdict

    def _passes_as_reference(self, times: int) -> bool:
        if self._reference is None:
            order = self._case.whole()
            if order is None and not self._case.tries_cold:
                return False
            self._reference = Arm(order or (), Mode.REFERENCE)
            self._arms.append(self._reference)
        arm = self._reference
        while len(arm.trials) == arm.count(passes) < times:
            self._run_until(arm, len(arm.trials) + 1)
        return arm.count(passes) == len(arm.trials)

    def _verdict(self) -> Verdict | None:
        was_seen = self.failure is not None
        if self._trials_alone == 1 and self._fails_once_as_under_pytest():
            return Verdict.CONSISTENT
        self._run_until(self.alone, 1)
        if self._case.is_replayed and self.alone.count(self.fails_the_same):
            return self._fails_alone(needs_replay=False)
        self._run_until(self.replay, 1)
        if self.alone.count(fails):
            self._adopt_failure()
            return self._fails_alone(needs_replay=self.replay is not self.alone)
        if self.alone.count(passes):
            return self._passes_alone(was_seen)
        self.note = f"it does not run alone: {self.alone.trials[0].message}"
        return Verdict.INCONCLUSIVE

    def _likely_help(self, whole: Order) -> Order:
        return self._case.likely_help(whole) if self._case.likely_help else whole

    def _fails_once_as_under_pytest(self) -> bool:
        """If no earlier test could help it, one trial is both alone and as under pytest."""
        if self._likely_help(self._case.whole() or ()):
            return False
        arm = Arm((), Mode.REFERENCE)
        self._arms.append(arm)
        self._run_until(arm, 1)
        if arm.count(passes):
            self._trials_alone = None
        return bool(arm.count(self.fails_the_same)) and not arm.trials[0].used_random_numbers

    def _passes_alone(self, was_seen: bool) -> Verdict | None:
        replay = self.replay
        # It may fail only sometimes, even after its polluter.
        if not replay.count(fails) and self._case.can_repeat_replay():
            wanted = replay.affordable(5, 3, 1) * (1 if was_seen else 2)
            self._run_until(replay, wanted, until=fails)
            self._seek_rare_failure()
        self._adopt_failure()
        if len(replay.trials) == replay.count(self.fails_the_same) == 1:
            if len(replay.order) > _LONG_ORDER:
                replay = self._shortened(replay)
            self._repeat_in_forks(replay, self.fails_the_same)
        if replay.count(self.fails_the_same) and self._differs(replay, self.fails_the_same):
            return Verdict.ORDER_DEPENDENT
        self._run_until(self.alone, self.alone.affordable(3, 2, 1), until=fails)
        self._adopt_failure()
        if not self.failure and replay.count(passes):
            return None
        if self.alone.count(fails):
            return Verdict.FLAKY
        if not replay.count(passes):
            self.note = "the replay did not end in the same failure, nor in a pass"
            return Verdict.INCONCLUSIVE
        is_order_in_doubt = self._case.is_search or any(arm.count(fails) for arm in self.shown_by)
        if self.replay is not self.alone and is_order_in_doubt:
            return self._could_not_tell("it has never failed alone")
        return Verdict.FLAKY

    def _seek_rare_failure(self) -> None:
        """Look for a rare failure in forks, which are cheap. It counts only in a fresh worker."""
        replay = self.replay
        if self._case.is_search and not replay.count(fails) and replay.is_quick:
            cuts = [len(replay.order)] * _FORKS_FOR_A_RARE_FAILURE
            if any(map(fails, self._lab.sweep(replay.order, cuts, (), replay.mode) or ())):
                self._run_until(replay, _TRIALS_FOR_A_SECOND_HIT_IN_A_SEARCH, until=fails)

    def _could_not_tell(self, fact: str) -> Verdict:
        self.note = f"could not tell whether it is flaky or depends on the order: {fact}"
        self.has_passed_as_run = bool(self.replay.count(passes))
        return Verdict.INCONCLUSIVE

    def _fails_alone(self, needs_replay: bool) -> Verdict:
        alone, replay = self.alone, self.replay
        if needs_replay:
            wanted = alone.affordable(3, 2, 1)
        else:
            wanted = self._trials_alone or alone.affordable(5, 4, 2)
        if wanted > 2 and alone.count(self.fails_the_same):
            # Forks pay once for a worker's start and end. They count if all agree.
            forks = self._lab.sweep((), [0] * (wanted - 1), (), alone.mode) or []
            if all(map(self.fails_the_same, forks)):
                alone.trials += forks
        self._run_until(alone, wanted, until=passes)
        if needs_replay and not alone.count(passes):
            self._run_until(replay, replay.affordable(2, 1, 1), until=passes)
        if alone.count(passes) or replay.count(passes):
            if self._differs(replay, passes):
                return Verdict.BRITTLE
            if alone.count(passes):
                return Verdict.FLAKY
            return self._could_not_tell("it has never passed alone")
        may_be_helped = needs_replay or self._may_be_helped()
        if may_be_helped and self._passes_as_reference(1) and self._reference:
            return self._helped(self._reference)
        if alone.count(self.fails_the_same) and (
            replay.count(self.fails_the_same) or not needs_replay
        ):
            return Verdict.CONSISTENT
        self.note = "it never passed, but it does not fail in the same way each time"
        return Verdict.INCONCLUSIVE

    def _may_be_helped(self) -> bool:
        """Whether pytest's whole order is worth a trial, as the first attempt was a replay."""
        whole = self._case.whole() or ()
        if self.alone.trials[0].used_random_numbers:
            return True
        likely = self._likely_help(whole)
        if likely == whole:
            return True
        arm = Arm(likely, Mode.REFERENCE)
        self._arms.append(arm)
        self._run_until(arm, 1)
        return not arm.count(self.fails_the_same)

    def _helped(self, reference: Arm) -> Verdict:
        """The test has always failed, and now passes. The least that it needs is tried first."""
        file = TestId.parse(self._case.victim).file
        own = tuple(step for step in reference.order if step.startswith(f"{file}::"))
        helpful = reference
        for order in dict.fromkeys((own, reference.order)):
            arm = Arm(order, Mode.NO_RESET)
            self._arms.insert(-1, arm)
            self._run_until(arm, 1)
            if arm.count(passes):
                helpful = arm
                forks = self._lab.sweep(order, [len(order)] * _FORKS, (), arm.mode) or []
                if all(map(passes, forks)):
                    arm.trials += forks
                break
        if not self._differs(helpful, passes) or helpful.count(fails):
            if self.alone.count(passes):
                self.note = ""
                return Verdict.FLAKY
            self.note = "it passes only sometimes, and only after other tests"
            return Verdict.INCONCLUSIVE
        self.is_own_doing = True
        if helpful is reference:
            self.cause, self.cure = cause_in_the_worker(self._lab, reference.order, passes)
            self.note = f"it fails only because {self.cause}"
            return Verdict.INCONCLUSIVE
        self.shown_by = [helpful]
        return Verdict.BRITTLE

    def hint(self, hit: Trial) -> str:
        return f"{self._case.hint} {self.failure} {hit.message}"

    def _shortened(self, replay: Arm) -> Arm:
        """If the likeliest suspects are enough, the evidence is far cheaper to get from them."""
        hit = replay.trials[0]
        lead = next(ranked_suspects(replay.order, hit.traces, self.hint(hit)), replay.order)
        if len(lead) < len(replay.order):
            arm = Arm(lead, replay.mode)
            self._run_until(arm, 1)
            if arm.count(self.fails_the_same):
                self._arms.append(arm)
                self.shown_by.append(arm)
        return self.shown_by[-1]

    def _repeat_in_forks(self, arm: Arm, is_hit: IsHit) -> None:
        """One replay gives many trials. Forks share files, so they count only if all agree."""
        # Both splits make a significant result. A timeout is slow, so passes alone stand in for it.
        before, after = (18, 1) if self.failure == TIMED_OUT else (4, 4)
        if any(map(is_import, arm.order)):
            return  # Imports precede the first fork, so none would be the test alone.
        # The search is going to ask for the cuts between, and would need one more replay.
        size = len(arm.order)
        between = spread(0, size)[1:-1] if size > _LONG_ORDER and after > 1 else []
        cuts = [0] * before + between + [size] * after
        trials = self._lab.sweep(arm.order, cuts, (), arm.mode)
        if trials and all(map(passes, trials[:before])) and all(map(is_hit, trials[-after:])):
            self.alone.trials += trials[:before]
            arm.trials += trials[-after:]
            arm.by_prefix = dict(zip(cuts, trials, strict=True))

    def _differs(self, arm: Arm, is_hit: IsHit) -> bool:
        """Whether hits happen in the arm, and never alone. Each side gets half of the time."""
        alone = self.alone
        while arm is not alone and not (alone.count(passes) and alone.count(fails)):
            hits, size = arm.count(is_hit), len(arm.trials)
            if is_significant(hits, size, len(alone.trials)):
                return True
            most, patience = _MOST_TRIALS, _TRIALS_FOR_A_SECOND_HIT
            if self._case.is_search and arm.is_quick:
                most, patience = _MOST_TRIALS_IN_A_SEARCH, _TRIALS_FOR_A_SECOND_HIT_IN_A_SEARCH
            unfilled = [side for side in (arm, alone) if len(side.trials) < most]
            if not unfilled or (hits == 1 and size >= patience):
                break
            cheaper = min(unfilled, key=lambda side: (side.seconds, len(side.trials)))
            self._run_until(cheaper, len(cheaper.trials) + min(2, self._lab.width))
        return False

    def _run_until(self, arm: Arm, size: int, until: IsHit | None = None) -> None:
        """Run trials until the arm has `size` of them, or one that `until` accepts."""
        while len(arm.trials) < size and not (until and arm.count(until)):
            batch = min(self._lab.width, size - len(arm.trials))
            arm.trials += self._lab.run([arm.order] * batch, arm.mode)

    def _adopt_failure(self) -> None:
        """If no failure was known, take the first that a trial has shown as the one to explain."""
        failures = (trial.failure for trial in (*self.replay.trials, *self.alone.trials))
        self.failure = self.failure or next(filter(None, failures), None)
