"""What a diagnosis has to know about each failure of a run, gathered from its events."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.diagnosis.trials import Order
from testrunner.model.results import DEBUGGED, HALTED, RETRIED, Leak, Outcome, Result
from testrunner.model.units import WHOLE, Part, Unit, whole_files

_HINT_LIMIT = 4000
_MOST_MET = 50
_NO_TIME = 0.002  # Seconds. To keep the durations of quicker tests would only take memory.
# Earlier files are replayed if they took no longer than this, in seconds.
_REPLAY_OF_ANY = 2.0
_REPLAY_OF_SUSPECTS = 30.0  # This holds for the files that have left state.
_MOST_SUSPECTS = 100


@dataclass(eq=False)
class FileLog:
    """What all the workers of one file have seen."""

    collected: dict[Part, list[str]] = field(default_factory=dict)
    # Tests that have left state or touched it, or were the last of a class that has.
    suspects: set[str] = field(default_factory=set)
    durations: dict[str, float] = field(default_factory=dict)  # Quick tests are left out.
    seconds: float = 0.0
    workers: int = 0  # How many are running now.
    is_divided: bool = False


@dataclass(eq=False)
class Past:
    """The tests that other workers have run, as seen from one worker of a session."""

    host: str = ""
    kept: Order = ()  # Their process went on as the session, so the worker found what they left.
    lacking: Order = ()  # The kept tests that a trial has to run again to find the same state.
    dropped: Order = ()  # Under pytest it would have found what these left too.
    seconds: float = 0.0  # How long the dropped tests took.
    suspects: frozenset[str] = frozenset()  # The dropped tests that have left or touched state.
    ended_later: list[Sequence[str]] = field(default_factory=list)  # Each later worker's tests.


@dataclass(eq=False)
class Failure:
    unit_number: int
    unit: Unit
    result: Result
    order: Sequence[str]  # All that ran in its worker, of which `position` came before it.
    position: int
    seconds: float = 0.0  # How long the tests before it took.
    beside: tuple[str, ...] = ()  # The files that ran at the same time.
    neighbours: tuple[tuple[Unit, Order], ...] = ()  # Their tests that ran meanwhile.
    leaks: Sequence[Leak] = ()  # All the leaks of its worker.
    part: Part = WHOLE
    past: Past = field(default_factory=Past)
    file: FileLog = field(default_factory=FileLog)
    passes_after: Order | None = None

    @property
    def before(self) -> Order:
        return (*self.past.lacking, *self.order[: self.position])

    @property
    def was_split(self) -> bool:
        return self.part != WHOLE or self.file.is_divided


@dataclass
class _WorkerLog:
    """What one worker has run and left so far."""

    started: events.UnitStarted
    file: FileLog
    order: list[str] = field(default_factory=list)
    leaks: list[Leak] = field(default_factory=list)
    seconds: float = 0.0
    beside: set[str] = field(default_factory=set)
    running: str = ""
    has_failures: bool = False
    has_left_state: bool = False
    fatal: set[str] = field(default_factory=set)
    past: Past = field(default_factory=Past)
    # The tests of other units that have run beside the present test.
    met: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str]:
        return self.started.file, self.started.variant


def _can_be_retried(result: Result) -> bool:
    return result.outcome.is_failure and result.fingerprint not in (HALTED, DEBUGGED, RETRIED)


class FailureLog:
    def __init__(
        self, units: Sequence[Unit], is_wanted: Callable[[Result], bool] = _can_be_retried
    ) -> None:
        self.failures: list[Failure] = []
        self._units = {unit.key: unit for unit in whole_files(units)}
        self._pieces = {unit.key for unit in units if unit.is_piece}
        self._is_wanted = is_wanted
        self._active: dict[int, _WorkerLog] = {}
        self._files: dict[tuple[str, str], FileLog] = {}
        self._parts_left = Counter(unit.key for unit in units)
        self._ended: defaultdict[str, list[tuple[_WorkerLog, bool]]] = defaultdict(list)  # By host.
        self._pasts: list[Past] = []
        self._most_seconds = _REPLAY_OF_SUSPECTS

    def has_early_failures(self) -> bool:
        return any(map(_can_be_judged_early, self.failures))

    def take_early_failures(self) -> list[Failure]:
        """Take the failures whose trials would neither meet their file, nor wait for all others."""
        ripe = list(filter(_can_be_judged_early, self.failures))
        self.failures[:] = [
            failure for failure in self.failures if not _can_be_judged_early(failure)
        ]
        return ripe

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(number, file, variant=variant):
                for other in self._active.values():
                    other.beside.add(file)
                key = (file, variant)
                log = self._files.setdefault(key, FileLog())
                log.workers += 1
                if event.is_piece or key in self._pieces:
                    log.is_divided = True
                if event.is_joining:
                    self._parts_left[key] += 1
                self._active[number] = _WorkerLog(event, log)
                if not event.is_follow_up:
                    log.collected.pop(event.part, None)  # A queue may give a unit out again.
            case events.UnitCollected(number, tests) if not self._active[number].started.is_piece:
                active = self._active[number]
                active.file.collected.setdefault(active.started.part, []).extend(tests)
            case events.UnitGave(number) if number in self._active:
                self._active[number].file.is_divided = True
            case events.TestJudged(is_excused=False):
                self._most_seconds = _REPLAY_OF_ANY  # The run fails in any case.
            case events.TestStarted(number, test_id):
                self._test_started(self._active[number], test_id)
            case events.TestFinished(number, _, result) if number in self._active:
                self._test_finished(self._active[number], result)
            case events.UnitFinished(number) if number in self._active:
                self._unit_finished(self._active.pop(number), event)

    def _test_started(self, active: _WorkerLog, test_id: str) -> None:
        others = [other for other in self._active.values() if other is not active]
        active.beside = {other.started.file for other in others}
        active.running = test_id
        active.met = {other.key: [other.running] for other in others if other.running}
        for other in others:
            met = other.met.setdefault(active.key, [])
            if len(met) < _MOST_MET:
                met.append(test_id)

    def _test_finished(self, active: _WorkerLog, result: Result) -> None:
        if self._is_wanted(result):
            self.failures.append(self._failure(active, result))
            active.has_failures = True
        if result.ending or result.outcome is Outcome.NOT_RUN:
            active.fatal.add(result.id)
        active.order.append(result.id)
        active.leaks += result.leaks
        active.seconds += result.duration
        active.file.seconds += result.duration
        if result.duration >= _NO_TIME and result.outcome is not Outcome.TIMEOUT:
            active.file.durations[result.id] = result.duration
        if result.leaks or result.clues:
            active.file.suspects.add(result.id)

    def _unit_finished(self, active: _WorkerLog, event: events.UnitFinished) -> None:
        active.leaks += event.leaks
        active.has_left_state = event.has_left_state
        active.file.workers -= 1
        for scope in {leak.scope for leak in event.leaks}:
            inside = [test for test in active.order if test.startswith(f"{scope}::")]
            if inside:
                active.file.suspects.add(inside[-1])
        key = active.key
        self._parts_left[key] += event.follow_ups - 1
        if self._parts_left[key] <= 0:
            self._files.pop(key, None)
        for past in self._pasts:
            past.ended_later.append(active.order)
        if event.host and active.has_failures:
            self._fill_past(active, event.host)
            self._pasts.append(active.past)
        if event.host:
            self._ended[event.host].append((active, event.is_kept))

    def _fill_past(self, active: _WorkerLog, host: str) -> None:
        ended = self._ended[host]
        past = active.past
        dropped = [each for each, is_kept in ended if not is_kept and each.key != active.key]
        if sum(each.seconds for each in dropped) > _REPLAY_OF_ANY:
            dropped = [each for each in dropped if each.has_left_state or each.leaks]
        tests = [(each, test) for each in dropped for test in each.order if test not in each.fatal]
        if sum(each.seconds for each in dropped) > self._most_seconds:
            tests = [pair for pair in tests if pair[1] in pair[0].file.suspects][-_MOST_SUSPECTS:]
        past.host = host
        past.dropped = tuple(test for _, test in tests)
        past.seconds = sum(each.file.durations.get(test, 0.0) for each, test in tests)
        past.suspects = frozenset(test for each, test in tests if test in each.file.suspects)
        past.kept = tuple(test for each, is_kept in ended if is_kept for test in each.order)

    def _failure(self, active: _WorkerLog, result: Result) -> Failure:
        started = active.started
        unit = replace(
            self._units[started.file, started.variant],
            serial=started.serial or result.is_out_of_memory,
            devices=max(1, len(started.devices)),
            is_narrow=not started.sees_all_devices,
        )
        return Failure(
            unit_number=started.unit,
            unit=unit,
            result=replace(result, detail=result.detail[:_HINT_LIMIT]),
            order=active.order,
            position=len(active.order),
            seconds=active.seconds,
            beside=tuple(sorted(active.beside)),
            neighbours=tuple((self._units[key], tuple(met)) for key, met in active.met.items()),
            leaks=active.leaks,
            part=started.part,
            past=active.past,
            file=active.file,
        )


def _can_be_judged_early(failure: Failure) -> bool:
    return not (failure.file.workers or failure.unit.serial)
