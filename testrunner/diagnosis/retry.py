"""Judges the failures of an ordinary run, within a budget, and says which are excused."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from testrunner import events
from testrunner.diagnosis import causes
from testrunner.diagnosis.budget import Budget
from testrunner.diagnosis.case import diagnose
from testrunner.diagnosis.collisions import collision, is_written_only_before
from testrunner.diagnosis.cures import cure_by_reset
from testrunner.diagnosis.failure_log import Failure
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.trials import Mode, Order, Stopped, described, is_import
from testrunner.diagnosis.verdict import Case
from testrunner.execution.pool import Pool
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.metadata import WITHIN_A_FILE
from testrunner.model import WHOLE, Diagnosis, Outcome, Result, Verdict
from testrunner.settings.model import Settings

FLAKY_CRASH = "flaky crash"
_NEEDS_REPEATING = "it fails the first time in a process, and passes when it is repeated there"
_NOT_SEARCHED = "it passes as pytest would run it; `bisect` names what it relies on"
_READS_LEFTOVERS = (
    "it fails every time, alone too, and reads {}, which has changed since the run began; "
    "with that file as it was, `bisect` tells whether another test is to blame"
)
_SAMPLE = 10
_FURTHER_TRIALS = 4  # A quick test gets these too, to see whether it is flaky.
_COLD_START = 5.0  # Seconds that a new process takes to start, with torch.
_SHARED_TRIALS_START = 0.1
_REPLAYS = 2  # Trials in each circumstance, where a test is not tried alone.
_CHEAP_REPLAY = 1.0  # Seconds.
_MOST_HELPERS = 100
_MOST_SEARCHES = 3  # Further failures of the runner's own making get no search.


@dataclass(frozen=True)
class Retrying:
    """The rules by which a run's failures are tried again and excused."""

    budget: Budget
    excused: Collection[str]  # Verdicts, and `FLAKY_CRASH`.
    leaks_fail: bool
    command: Callable[[str, Diagnosis], str]
    samples: bool = True  # A mass failure is not retried in full.
    if_own_doing: Collection[Verdict] = ()  # Excused if the test passes as pytest would run it.
    excuses_own_kills: bool = False  # Excuse a `memory_limit` kill if the test alone stays within.


def excused_flakes(settings: Settings) -> list[str]:
    choices = {Verdict.FLAKY: settings.on_flaky, FLAKY_CRASH: settings.on_flaky_crash}
    return [verdict for verdict, choice in choices.items() if choice == "warn"]


@dataclass(eq=False)
class Retrier:
    _pool: Pool
    _setup: WorkerSetup
    _rules: Retrying
    _emit: events.Consumer

    def __post_init__(self) -> None:
        self._budget = self._rules.budget
        self._excused_count = 0
        self._standing_count = 0
        self._own_doings = 0
        self._solved: list[tuple[Failure, Diagnosis]] = []
        self._consistent: list[Failure] = []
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
        prober.width = max(1, self._pool.free_slots) if prober.can_overlap else 1
        start = self._budget.now()
        prober.limit(self._budget.start(is_decisive=not self._deciding))
        diagnosis = (
            self._like_a_solved_one(failure, prober)
            or self._in_bulk(failure, prober)
            or self._like_a_consistent_one(failure, prober)
            or self._beyond_the_sample()
        )
        is_tried = not (diagnosis and diagnosis.is_cut_short)
        if not diagnosis:
            self._emit(events.RetryStarted(failure.result.id, waiting))
            diagnosis = self._with_cause(failure, prober, self._diagnose(failure, prober))
            if diagnosis.culprits:
                self._solved.append((failure, diagnosis))
            if diagnosis.verdict is Verdict.CONSISTENT and not failure.result.torn_down:
                self._consistent.append(failure)
            if diagnosis.is_own_doing:
                self._own_doings += 1
        prober.limit(self._budget.start(is_decisive=not self._deciding))
        diagnosis, is_excused = self._decide_excuse(failure, prober, diagnosis)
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
            if was_under_load and is_tried and has_never_passed and not prober.can_overlap:
                self._judged_under_load.append((failure, prober))
        if diagnosis.verdict is Verdict.FLAKY and failure.neighbours:
            self._flaky.append((failure, prober, diagnosis, is_excused))

    def _beyond_the_sample(self) -> Diagnosis | None:
        standing = self._standing_count
        is_sample_full = standing >= max(_SAMPLE, self._excused_count)
        if self._rules.samples and self._deciding and is_sample_full:
            return _not_retried(f"{standing} other failures already stand")
        return None

    def _look_for_collision(
        self, failure: Failure, prober: Prober, flaky: Diagnosis, is_excused: bool
    ) -> None:
        """A collision gives a flaky failure a better verdict, but does not change its excuse."""
        with self._trying(prober, is_decisive=False):
            if prober.can_overlap:
                return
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
            self._consistent = []
            return again + others
        self._judged_briefly = others
        self._consistent = [failure for failure in self._consistent if failure not in again]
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

    def _diagnose(self, failure: Failure, prober: Prober) -> Diagnosis:
        result = failure.result
        if result.torn_down:
            try:
                return self._of_tear_down(failure, prober)
            except Stopped as stop:
                return stop.diagnosis()
        case = self._case(failure, prober)
        diagnosis = self._searched(case, prober)
        if diagnosis.verdict is Verdict.CONSISTENT and result.outcome is Outcome.FAILED:
            with suppress(Stopped):
                if prober.passes_when_repeated(result.id):
                    if case.trials_alone == 1:  # That is too few to tell it from a flaky test.
                        diagnosis = self._searched(replace(case, trials_alone=None), prober)
                    if diagnosis.verdict is Verdict.CONSISTENT:
                        return replace(diagnosis, verdict=Verdict.BRITTLE, note=_NEEDS_REPEATING)
        changed_file = prober.reader.changed_files.get(result.id)
        if diagnosis.verdict is Verdict.CONSISTENT and changed_file:
            return replace(diagnosis, note=_READS_LEFTOVERS.format(changed_file))
        return diagnosis

    def _case(self, failure: Failure, prober: Prober) -> Case:
        result = failure.result
        can_spare = self._budget.can_spare
        is_decisive = not self._deciding
        is_repeated_later = failure.unit.launch.reruns and result.outcome is Outcome.FAILED
        flake = Verdict.FLAKY if result.outcome is Outcome.FAILED else FLAKY_CRASH
        trials_alone: int | None = 1
        if is_decisive and flake in self._rules.excused and not is_repeated_later:
            trials_alone = None
        elif can_spare(_FURTHER_TRIALS * result.duration):
            trials_alone = 1 + _FURTHER_TRIALS
        if not self._setup.sessions_of(failure.unit):
            prober.needs_cold = is_decisive or can_spare(_COLD_START)
        if is_decisive:
            is_replay_cheap = failure.file.seconds < _CHEAP_REPLAY
        else:
            is_replay_cheap = can_spare(failure.past.seconds + failure.seconds + result.duration)
        excused = self._rules.excused
        is_order_decisive = (flake in excused) != (Verdict.ORDER_DEPENDENT in excused)
        return Case(
            victim=result.id,
            order=failure.before,
            reset=self._setup.template.separation.reset,
            failure=result.signature,
            is_replayed=True,
            hint=result.detail,
            whole=partial(self._whole, failure, prober),
            likely_help=None if is_replay_cheap else partial(self._likely_help, failure),
            tries_cold=self._pool.launcher.forks and prober.needs_cold,
            trials_alone=trials_alone,
            can_repeat_replay=lambda: (
                is_order_decisive or can_spare(_FURTHER_TRIALS * failure.seconds)
            ),
            may_be_own=self._rules.if_own_doing,
        )

    def _searched(self, case: Case, prober: Prober) -> Diagnosis:
        deadlines = self._budget.start(is_decisive=not self._deciding)
        prober.limit(deadlines)
        is_searching = False

        def on_progress(found: Diagnosis) -> None:
            """The verdict is in, and the search for its culprits decides nothing."""
            nonlocal is_searching
            if is_searching:
                return
            is_searching = True
            prober.limit(self._budget.start(is_decisive=False))
            if found.is_own_doing and self._budget.stated:
                # The search must not spend what it takes to excuse this failure and the others.
                prober.deadline = (2 * self._budget.now() + deadlines.of_all) / 3

        return diagnose(prober.lab(case.victim), case, on_progress)

    def _of_tear_down(self, failure: Failure, prober: Prober) -> Diagnosis:
        """Judge a tear-down's error. It is not this test's, so a pass alone would prove nothing."""
        victim = failure.result.id
        order = failure.before
        lab = prober.lab(victim)
        what = f"the tear-down of {failure.result.torn_down}"
        for count in range(_REPLAYS):
            if lab.run([order], Mode.AS_RUN)[0].passed:
                evidence = f"failed {count}/{count + 1} {described(order, Mode.AS_RUN)}"
                return Diagnosis(Verdict.FLAKY, evidence, f"{what} fails only sometimes")
        evidence = f"failed {_REPLAYS}/{_REPLAYS} {described(order, Mode.AS_RUN)}"
        if all(prober.passes_whole(victim) for _ in range(_REPLAYS)):
            note = f"{what} relies on what the tests leave behind"
            evidence += f", 0/{_REPLAYS} in its whole file{Mode.REFERENCE.value}"
            return Diagnosis(Verdict.BRITTLE, evidence, note, is_own_doing=True)
        note = f"{what} fails, which pytest charges to the test that is running then"
        return Diagnosis(Verdict.CONSISTENT, evidence, note)

    def _whole(self, failure: Failure, prober: Prober) -> Order | None:
        if failure.passes_after is not None:
            prober.tests = (*prober.tests, *failure.passes_after)
            return failure.passes_after
        return prober.whole_order(failure.result.id)

    def _likely_help(self, failure: Failure, whole: Order) -> Order:
        """The steps of pytest's order whose effects the runner has kept from the victim."""
        tests = [step for step in whole if not is_import(step)]
        is_apart = failure.unit.isolation in WITHIN_A_FILE or (
            failure.was_split and not self._setup.template.conventions.divides_files
        )
        if is_apart or failure.passes_after is not None:
            return whole
        suspects = failure.file.suspects | failure.past.suspects
        kept = set([test for test in tests if test in suspects][-_MOST_HELPERS:])
        if failure.was_split:
            kept.update(tests[-_MOST_HELPERS:])
        return tuple(step for step in whole if is_import(step) or step in kept)

    def _like_a_solved_one(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """The diagnosis of a like failure, if it holds. The trials serve all that are waiting."""
        result = failure.result
        if result.torn_down:
            return None
        for other, solved in self._solved:
            can_run = other.unit.key == failure.unit.key or all(map(is_import, solved.order))
            if not (_are_alike(result, other.result) and can_run) or result.id in solved.order:
                continue
            with suppress(Stopped):
                mode = (
                    Mode.AS_RUN
                    if solved.reset == self._setup.template.separation.reset
                    else Mode.NO_RESET
                )
                passes_alone = prober.shared.together((), mode).get(result.id)
                passes_after = prober.shared.together(solved.order, mode).get(result.id)
                if passes_alone is None or passes_after is None:
                    continue  # The test was skipped or not reached.
                if solved.verdict is Verdict.BRITTLE:
                    holds = passes_after and not passes_alone
                else:
                    holds = passes_alone and not passes_after
                if not holds:
                    continue
                order = self._whole(failure, prober) if solved.is_own_doing else None
                lab = prober.lab(result.id)
                if not solved.is_own_doing or lab.run([order or ()], Mode.REFERENCE)[0].passed:
                    return replace(solved, shared_with=other.result.id, probes=0)
        return None

    def _like_a_consistent_one(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """A failure that is like a consistent one gets no trials of its own."""
        result = failure.result
        victim = result.id
        other = next((x for x in self._consistent if _have_one_cause(result, x.result)), None)
        if other is None or not self._rules.samples or result.torn_down:
            return None
        if prober.has_shared_trials is None:
            # The waiting victims run once by themselves, and once in their file as under pytest.
            seconds = (
                prober.seconds_of(prober.shared.waiting)
                + failure.file.seconds
                + failure.past.seconds
            )
            prober.has_shared_trials = self._budget.can_spare(_SHARED_TRIALS_START + seconds)
        with suppress(Stopped):
            if prober.has_shared_trials:
                prober.needs_cold = False
                if prober.shared.together((), Mode.AS_RUN).get(victim) is not False:
                    return None
                whole = self._whole(failure, prober) or ()
                (trial,) = prober.lab(victim).run([whole], Mode.REFERENCE)
                if trial.failure != result.signature:
                    return None
                evidence = f"failed 1/1 among the failures, 1/1 {described(whole, Mode.REFERENCE)}"
                return Diagnosis(Verdict.CONSISTENT, evidence, shared_with=other.result.id)
        prober.shared.waiting.discard(victim)
        return _not_retried(f"it fails like {other.result.id}, which is consistent")

    def _in_bulk(self, failure: Failure, prober: Prober) -> Diagnosis | None:
        """Once the runner has failed several tests, replays that they share do for the rest."""
        victim = failure.result.id
        if self._own_doings < _MOST_SEARCHES or failure.result.torn_down:
            return None
        with suppress(Stopped):
            passes_alone = prober.shared.together((), Mode.AS_RUN).get(victim)
            lab = prober.lab(victim)
            whole = self._whole(failure, prober) or ()
            sides = [(whole, Mode.REFERENCE, True), (failure.before, Mode.AS_RUN, False)] * _REPLAYS
            if all(lab.run([order], mode)[0].passed is wanted for order, mode, wanted in sides):
                evidence = (
                    f"failed {_REPLAYS}/{_REPLAYS} {described(failure.before, Mode.AS_RUN)}, "
                    f"0/{_REPLAYS} {described(whole, Mode.REFERENCE)}"
                )
                verdict = Verdict.ORDER_DEPENDENT if passes_alone else Verdict.BRITTLE
                found = Diagnosis(verdict, evidence, _NOT_SEARCHED, is_own_doing=True)
                return self._with_cause(failure, prober, found)
        return None

    def _with_cause(self, failure: Failure, prober: Prober, found: Diagnosis) -> Diagnosis:
        if found.is_own_doing and not found.cause:
            cause, cure = causes.cause_and_cure(failure, found)
            return replace(found, cause=cause, cure=cure)
        if found.reset and not found.cure:
            return replace(found, cure=cure_by_reset(prober, found, failure.result.id))
        return found

    def _decide_excuse(
        self, failure: Failure, prober: Prober, found: Diagnosis
    ) -> tuple[Diagnosis, bool]:
        """A pass excuses a failure only under the same conditions, and if the session ends well."""
        result = failure.result
        found = replace(found, is_renamed=result.is_renamed or result.id in prober.reader.renamed)
        # Whatever else it is, a test that has passed under the same conditions is flaky too.
        verdict = Verdict.FLAKY if found.has_passed_as_run else found.verdict
        is_crash = verdict is Verdict.FLAKY and result.outcome is not Outcome.FAILED
        is_excused = (FLAKY_CRASH if is_crash else verdict) in self._rules.excused or (
            found.is_own_doing and found.verdict in self._rules.if_own_doing
        )
        if is_crash and result.is_killed_for_limit and self._rules.excuses_own_kills:
            is_excused = True
        if not is_excused and found.verdict is not Verdict.FLAKY:
            return found, False
        unlike = prober.reader.unlike.get(result.id)
        if unlike and not self._is_helped_by_written_file(failure, prober, found):
            note = f"it passed again only under other conditions: {unlike}"
            unsure = Diagnosis(Verdict.INCONCLUSIVE, found.evidence, note)
            if found.is_own_doing:
                unsure = replace(unsure, cause=found.cause, cure=found.cure)
            return replace(unsure, is_renamed=found.is_renamed), False
        if not is_excused:
            return found, False
        as_run = (*failure.past.lacking, *failure.order)
        try:
            trouble = prober.trouble_at_the_end(as_run, found.is_own_doing)
        except Stopped as stop:
            trouble = f"it was not seen to end well, as {stop}"
        if trouble:
            return replace(found, note=f"its session fails even without it: {trouble}"), False
        return found, True

    def _is_helped_by_written_file(
        self, failure: Failure, prober: Prober, found: Diagnosis
    ) -> bool:
        """Whether the changed file that the victim has read is one that pytest would give it too.

        That can be told only with one worker, since another's tests may have written at any time.
        """
        victim = failure.result.id
        is_in_order = self._setup.sessions_of(failure.unit) and self._pool.slots == 1
        is_for_a_file = (
            victim in prober.reader.changed_files and victim not in prober.reader.renamed
        )
        if found.is_own_doing and is_in_order and is_for_a_file:
            later = [test for tests in failure.past.ended_later for test in tests]
            with suppress(Stopped):
                return is_written_only_before(victim, prober, later)
        return False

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


def _are_alike(one: Result, other: Result) -> bool:
    return one.message == other.message or bool(one.place and one.place == other.place)


def _have_one_cause(one: Result, other: Result) -> bool:
    """Whether two failures seem to have one cause. Assertions that read alike need not."""
    if one.place and (one.place, one.signature) == (other.place, other.signature):
        return True
    if not one.place or one.fingerprint.startswith("AssertionError"):
        return False
    return one.message == other.message


def _not_retried(reason: str) -> Diagnosis:
    return Diagnosis(Verdict.INCONCLUSIVE, note=f"not retried, since {reason}", is_cut_short=True)


def prober_for(failure: Failure, pool: Pool, setup: WorkerSetup, emit: events.Consumer) -> Prober:
    unit = failure.unit
    rules = setup.template
    if failure.was_split and rules.selection.requires_all:
        unit = replace(unit, tests=None)  # Its tests are only the part that `repro` was given.
    past = failure.past
    sessions = setup.sessions_of(unit)
    if sessions and not sessions.has_state_of(past.host):
        past.lacking = past.kept
    as_run = (*past.lacking, *failure.order)
    prober = Prober(pool, setup, unit, emit, tests=as_run, needs_cold=not sessions)
    prober.durations = failure.file.durations
    # With several workers, as under xdist, no file may count on another.
    prober.earlier = (*past.dropped, *past.lacking) if pool.slots == 1 else past.lacking
    # Where the suite's own runner cuts files into parts, a part will do for the whole.
    is_whole = failure.part == WHOLE or rules.conventions.divides_files
    collected = failure.file.collected.get(failure.part, ())
    if is_whole and collected and unit.tests is None and not rules.selection.requires_all:
        prober.own_tests = tuple(collected)
        prober.tests = (*as_run, *collected)
    prober.shared.share(Mode.AS_RUN, as_run)
    return prober


def _varied_first(failures: list[Failure]) -> list[Failure]:
    """Put one failure of each kind before the second of any, so that a sample covers the most."""
    seen: Counter[tuple[str, str]] = Counter()
    turns = []
    for failure in failures:
        kind = (failure.unit.file, failure.result.signature)
        turns.append((seen[kind], seen[kind[0], ""]))
        seen.update([kind, (kind[0], "")])
    return [failure for _, failure in sorted(zip(turns, failures, strict=True), key=lambda p: p[0])]
