"""Judges the failures of a run: chooses their order, their trials and their share of the budget."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from testrunner import events
from testrunner.diagnosis.collisions import collision
from testrunner.diagnosis.excuses import RetryRules, decide_excuse
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.like_failures import LikeFailures, not_retried
from testrunner.diagnosis.own_trials import OwnTrials, with_cause
from testrunner.diagnosis.probes.for_failures import prober_for
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Stopped
from testrunner.execution.pool import Pool
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.results import Result
from testrunner.model.verdicts import Diagnosis, Verdict

_SAMPLE = 10


@dataclass(eq=False)
class Retrier:
    _pool: Pool
    _setup: WorkerSetup
    _rules: RetryRules
    _emit: events.Consumer

    def __post_init__(self) -> None:
        self._budget = self._rules.budget
        self._excused_count = 0
        self._standing_count = 0
        self._like_failures = LikeFailures(self._rules)
        self._flaky: list[tuple[Failure, Prober, Diagnosis, bool]] = []
        self._judged_under_load: list[tuple[Failure, Prober]] = []
        self._deciding: Failure | None = None  # The first failure that stands. It fails the run.
        self._judged_briefly: list[Failure] = []  # Others that stand, while that one is in doubt.

    def judge(self, failures: list[Failure]) -> int:
        """Take the failures out of the list, and return how many of them are excused."""
        if not self._pool.is_busy:
            failures += self._take_disturbed()
        # A test that fails for its leak would pass in a retry, where nothing is made of leaks.
        batch = _varied_first([f for f in failures if not self._has_refused_leak(f.result)])
        failures.clear()
        probers: dict[int, Prober] = {}  # One for each worker that had failures.
        if self._setup.sessions:  # A failure's past is known once its worker has ended.
            self._pool.turn_until(lambda: not any(failure.file.workers for failure in batch))
        for failure in batch:
            self._budget.expect(failure.seconds, failure.result.duration)
            if id(failure.order) not in probers:
                probers[id(failure.order)] = prober_for(
                    failure, self._pool, self._setup, self._emit
                )
            probers[id(failure.order)].expect(failure.result)
        excused_before = self._excused_count
        for index, failure in enumerate(batch, 1):
            self._judge_one(failure, probers[id(failure.order)], len(batch) - index)
        while self._flaky and not self._pool.is_busy:
            self._look_for_collision(*self._flaky.pop())
        return self._excused_count - excused_before

    def _judge_one(self, failure: Failure, prober: Prober, waiting: int) -> None:
        # The budget is for trials, and not for waiting until another file has ended.
        self._pool.wait_for_room(self._setup, failure.unit)
        was_under_load = self._pool.is_busy and not failure.result.torn_down
        start = self._budget.now()
        prober.limit(self._budget.start(is_decisive=not self._deciding))
        diagnosis = self._like_failures.diagnosis(failure, prober) or self._beyond_the_sample()
        is_tried = not (diagnosis and diagnosis.is_cut_short)
        if not diagnosis:
            self._emit(events.RetryStarted(failure.result.id, waiting))
            trials = OwnTrials(failure, prober, self._rules, is_decisive=not self._deciding)
            diagnosis = with_cause(failure, prober, trials.diagnosis())
            self._like_failures.remember(failure, diagnosis)
        prober.limit(self._budget.start(is_decisive=not self._deciding))
        diagnosis, is_excused = decide_excuse(self._rules, failure, prober, diagnosis)
        self._budget.stop()
        seconds = self._budget.now() - start
        if is_excused:
            self._excused_count += 1
        elif is_tried and not diagnosis.shared_with:
            self._standing_count += 1
        self._announce(failure, diagnosis, is_excused, round(seconds, 3) if is_tried else 0.0)
        if not is_excused:
            if not self._deciding:
                self._deciding = failure
            elif any(self._deciding is each for each, _ in self._judged_under_load):
                self._judged_briefly.append(failure)
            has_never_passed = diagnosis.verdict in (Verdict.CONSISTENT, Verdict.INCONCLUSIVE)
            if was_under_load and is_tried and has_never_passed:
                self._judged_under_load.append((failure, prober))
        if diagnosis.verdict is Verdict.FLAKY and failure.neighbours:
            self._flaky.append((failure, prober, diagnosis, is_excused))

    def _beyond_the_sample(self) -> Diagnosis | None:
        standing = self._standing_count
        is_sample_full = standing >= max(_SAMPLE, self._excused_count)
        if self._rules.samples and self._deciding and is_sample_full:
            return not_retried(f"{standing} other failures already stand")
        return None

    def _look_for_collision(
        self, failure: Failure, prober: Prober, flaky: Diagnosis, is_excused: bool
    ) -> None:
        """A collision gives a flaky failure a better verdict, but does not change its excuse."""
        with self._trying(prober, is_decisive=False):
            if found := collision(failure, prober, flaky):
                test_id = failure.result.id
                self._emit(events.TestJudged(failure.unit_number, test_id, found, is_excused))

    def _take_disturbed(self) -> list[Failure]:
        """Find the failures that never passed while other files ran, and pass now that none does.

        If the one that has decided the run is among them, all others that stand get a full verdict.
        """
        doubtful = self._judged_under_load
        self._judged_under_load = []
        for failure, prober in doubtful:
            prober.shared.waiting.add(failure.result.id)
            prober.shared.forget_together()
        again = []
        for failure, prober in doubtful:
            with self._trying(prober, is_decisive=failure is self._deciding):
                if prober.shared.together((), Mode.AS_RUN).get(failure.result.id):
                    self._standing_count -= 1
                    again.append(failure)
        others = [failure for failure in self._judged_briefly if failure not in again]
        if self._deciding in again:
            self._deciding = None
            self._judged_briefly = []
            self._like_failures.forget_all_consistent()
            return again + others
        self._judged_briefly = others
        self._like_failures.forget_consistent(again)
        return again

    @contextmanager
    def _trying(self, prober: Prober, is_decisive: bool) -> Iterator[None]:
        """Charge trials after a verdict to the budget, and end them silently once it is spent."""
        prober.limit(self._budget.start(is_decisive))
        with suppress(Stopped):
            yield
        self._budget.stop()

    def _has_refused_leak(self, result: Result) -> bool:
        return self._rules.leaks_fail and not all(leak.allowed for leak in result.leaks)

    def _announce(
        self, failure: Failure, diagnosis: Diagnosis, is_excused: bool, seconds: float = 0.0
    ) -> None:
        test_id = failure.result.id
        command = self._rules.command(test_id, diagnosis)
        beside = failure.beside if diagnosis.verdict is Verdict.FLAKY else ()
        self._emit(
            events.TestJudged(
                failure.unit_number, test_id, diagnosis, is_excused, command, beside, seconds
            )
        )


def _varied_first(failures: list[Failure]) -> list[Failure]:
    """Put one failure of each kind before the second of any, so that a sample covers the most."""
    seen: Counter[tuple[str, str]] = Counter()
    turns = []
    for failure in failures:
        kind = (failure.unit.file, failure.result.signature)
        turns.append((seen[kind], seen[kind[0], ""]))
        seen.update([kind, (kind[0], "")])
    return [failure for _, failure in sorted(zip(turns, failures, strict=True), key=lambda p: p[0])]
