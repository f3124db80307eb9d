"""Judges the failures of an ordinary run, within a budget."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from testrunner import events
from testrunner.diagnosis.bench import Bench
from testrunner.diagnosis.case import Case, diagnose
from testrunner.diagnosis.sharing import is_self_contained
from testrunner.diagnosis.trials import Order, Stopped, Way, fingerprint
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.monitor import OUT_OF_MEMORY
from testrunner.execution.workers import Workers
from testrunner.model import WHOLE, Diagnosis, Outcome, Result, Unit, Verdict

FLAKY_CRASH = "flaky crash"

_NEEDS_REPEATING = "it fails the first time in a process, and passes when it is repeated there"
_SAMPLE = 10
_BASE_BUDGET = 300.0
_HINT_LIMIT = 4000
# Tests that the user did not ask for may take this long, or as long as the ones they did.
_UNASKED_SECONDS = 20.0


@dataclass(frozen=True)
class Retrying:
    budget: float | None  # None is by the length of the replays, and 0 is no limit.
    excused: Collection[str]  # Verdicts, and `FLAKY_CRASH`.
    leaks_fail: bool
    command: Callable[[str, Diagnosis], str]
    samples: bool = True  # A mass failure is not retried in full.


@dataclass
class Failure:
    unit_number: int
    unit: Unit
    result: Result
    order: Sequence[str]  # All that ran in its worker, of which `position` came before it.
    position: int
    seconds: float = 0.0  # Of those.
    beside: tuple[str, ...] = ()
    passes_after: Order | None = None


@dataclass
class _Active:
    file: str
    variant: str
    devices: int
    order: list[str] = field(default_factory=list)
    seconds: float = 0.0
    beside: set[str] = field(default_factory=set)


class Witness:
    """A consumer that notes what a retry has to know about each failure."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self.failures: list[Failure] = []
        self._units = {unit.key: unit for unit in units}
        self._active: dict[int, _Active] = {}
        self._serial: set[int] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(number, file, serial=serial):
                for other in self._active.values():
                    other.beside.add(file)
                self._active[number] = _Active(file, event.variant, len(event.devices))
                self._serial.update([number] if serial else ())
            case events.TestStarted(number):
                others = (other.file for n, other in self._active.items() if n != number)
                self._active[number].beside = set(others)
            case events.TestFinished(number, file, result) if active := self._active.get(number):
                if result.outcome.is_failure:
                    unit = replace(
                        self._units[file, active.variant], part=WHOLE, serial=number in self._serial
                    )
                    is_alone = unit.serial or result.machine.startswith(OUT_OF_MEMORY)
                    unit = replace(unit, serial=is_alone, devices=max(1, active.devices))
                    kept = replace(result, detail=result.detail[:_HINT_LIMIT])
                    where = (active.order, len(active.order), active.seconds)
                    self.failures.append(
                        Failure(number, unit, kept, *where, (*sorted(active.beside),))
                    )
                active.order.append(result.id)
                active.seconds += result.duration
            case events.UnitFinished(number):
                self._active.pop(number, None)


class Retrier:
    def __init__(
        self, workers: Workers, rules: Retrying, interrupts: Interrupts, emit: events.Consumer
    ) -> None:
        self._workers = workers
        self._rules = rules
        self._interrupts = interrupts
        self._emit = emit
        self._spent = self._longest = self._slowest = 0.0
        self._judged: Counter[bool] = Counter()  # By whether they were excused.

    def judge(self, failures: list[Failure], width: int) -> int:
        """Takes the failures out of the list, and returns how many of them are excused."""
        # A test that fails for its leak would pass in a retry, where nothing is made of leaks.
        batch = _varied_first([f for f in failures if not self._has_refused_leak(f.result)])
        failures.clear()
        self._longest = max([self._longest, *(failure.seconds for failure in batch)])
        self._slowest = max([self._slowest, *(failure.result.duration for failure in batch)])
        benches: dict[int, Bench] = {}  # One for each worker that had failures.
        for failure in batch:
            if id(failure.order) not in benches:
                benches[id(failure.order)] = self._bench(failure, width)
            benches[id(failure.order)].waiting.add(failure.result.id)
        excused_before = self._judged[True]
        for index, failure in enumerate(batch, 1):
            if self._rules.samples and self._judged[False] >= max(_SAMPLE, self._judged[True]):
                note = f"not retried, since {self._judged[False]} other failures already stand"
                diagnosis = Diagnosis(Verdict.INCONCLUSIVE, note=note, is_cut_short=True)
                self._announce(failure, diagnosis)
                continue
            self._emit(events.RetryStarted(failure.result.id, len(batch) - index))
            start = time.monotonic()
            diagnosis = self._diagnose(failure, benches[id(failure.order)])
            self._spent += (seconds := time.monotonic() - start)
            self._judged[self._announce(failure, diagnosis, round(seconds, 3))] += 1
        return self._judged[True] - excused_before

    def _has_refused_leak(self, result: Result) -> bool:
        return self._rules.leaks_fail and not all(leak.allowed for leak in result.leaks)

    def _bench(self, failure: Failure, width: int) -> Bench:
        bench = Bench(self._workers, failure.unit, self._interrupts, self._emit)
        bench.width = max(1, width) if can_overlap(self._workers, failure.unit) else 1
        bench.tests = failure.order
        bench.share(Way.AS_RUN, tuple(failure.order))
        return bench

    def _diagnose(self, failure: Failure, bench: Bench) -> Diagnosis:
        budget, result = self._rules.budget, failure.result
        if budget is None:
            # Enough for a verdict on a long file, and not for waiting out a hang again and again.
            budget = _BASE_BUDGET + 4 * self._longest + 2 * self._slowest
        if budget:
            bench.deadline = time.monotonic() + budget - self._spent
        case = Case(
            victim=result.id,
            order=tuple(failure.order[: failure.position]),
            reset=self._workers.template.reset,
            failure=fingerprint(result),
            hint=result.detail,
            whole=partial(self._whole, failure, bench),
            tries_cold=self._workers.launcher.forks,
        )
        diagnosis = diagnose(bench.lab(result.id), case)
        if diagnosis.verdict is Verdict.CONSISTENT and result.outcome is Outcome.FAILED:
            with suppress(Stopped):
                if bench.passes_when_repeated(result.id):
                    return replace(diagnosis, verdict=Verdict.BRITTLE, note=_NEEDS_REPEATING)
        return diagnosis

    def _whole(self, failure: Failure, bench: Bench) -> Order | None:
        if failure.passes_after is not None:
            bench.tests = (*bench.tests, *failure.passes_after)
            return failure.passes_after
        as_run = tuple(failure.order[: failure.position])
        order = bench.whole_order(failure.result.id, as_run)
        if not set(order or ()).issubset(as_run):
            bench.allowance = min(bench.allowance, max(_UNASKED_SECONDS, 2 * self._longest))
        return order

    def _announce(self, failure: Failure, diagnosis: Diagnosis, seconds: float = 0.0) -> bool:
        result, is_flaky = failure.result, diagnosis.verdict is Verdict.FLAKY
        is_crash = is_flaky and result.outcome is not Outcome.FAILED
        is_excused = (FLAKY_CRASH if is_crash else diagnosis.verdict) in self._rules.excused
        command, beside = self._rules.command(result.id, diagnosis), failure.beside * is_flaky
        self._emit(
            events.TestJudged(
                failure.unit_number, result.id, diagnosis, is_excused, command, beside, seconds
            )
        )
        return is_excused


def can_overlap(workers: Workers, unit: Unit) -> bool:
    template = workers.template
    if unit.serial or template.job.device not in (None, "cpu"):
        return False
    top = Path(template.rootdir)
    return all(is_self_contained(top / file, top) for file in unit.imports or [unit.file])


def _varied_first(failures: list[Failure]) -> list[Failure]:
    """One of each kind before the second of any, so that a sample covers the most."""
    seen: Counter[tuple[str, str]] = Counter()
    turns = []
    for failure in failures:
        kind = (failure.unit.file, fingerprint(failure.result))
        turns.append((seen[kind], seen[kind[0], ""]))
        seen.update([kind, (kind[0], "")])
    return [failure for _, failure in sorted(zip(turns, failures, strict=True), key=lambda p: p[0])]
