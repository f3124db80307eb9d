"""Cuts files into units and deals them to shards. The order of the input makes no difference."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import field, replace

from testrunner.model.units import LONGEST_UNIT, Part, Unit
from testrunner.planning.durations import ByClass
from testrunner.support.records import frozen

# The longest unit allowed, as a share of a worker's even load. Each is tried.
_LIMITS = (math.inf, 1.0, 0.85, 0.65, 0.5, 0.35, 0.25)
# Splitting more has to shorten the longest shard by this much, and by a start-up.
_LEAST_GAIN = 0.01
_LEAST_STARTUPS_IN_A_PIECE = 2
# A unit costs at least this, so that files recorded as taking no time are spread out too.
_LEAST_SECONDS = 0.05

Shards = tuple[tuple[Unit, ...], ...]


@frozen
class Workload:
    unit: Unit  # A whole file.
    classes: ByClass | None = None  # None if it has to stay whole.
    setups: ByClass = field(default_factory=dict)  # What each slice of a class pays in full.


@frozen
class Capacity:
    workers: int = 1  # In each shard.
    startup: float = 0.0  # Seconds for each unit.

    def cost(self, unit: Unit) -> float:
        return max(unit.estimate + self.startup_of(unit), _LEAST_SECONDS)

    def startup_of(self, unit: Unit) -> float:
        return self.startup if unit.startup is None else unit.startup

    def wall_time(self, units: Iterable[Unit]) -> float:
        """Follows the scheduler: the longest units first, and then the serial ones in turn."""
        ends = [0.0] * self.workers
        alone = 0.0
        for unit in longest_first(units):
            if unit.serial:
                alone += self.cost(unit)
            else:
                heapq.heapreplace(ends, ends[0] + self.cost(unit))
        return max(ends) + alone

    def even_split(self, units: Iterable[Unit], count: int) -> float:
        costs = (self.cost(unit) / (1 if unit.serial else self.workers) for unit in units)
        return math.fsum(costs) / count


def longest_first(units: Iterable[Unit]) -> list[Unit]:
    return sorted(
        units, key=lambda u: (-u.estimate - (u.startup or 0), u.file, u.part.classes, u.part.slice)
    )


def pack(workloads: Sequence[Workload], count: int, capacity: Capacity) -> Shards:
    even = capacity.even_split((workload.unit for workload in workloads), count)
    candidates: list[tuple[float, Shards]] = []
    for share in _LIMITS:
        wanted = even * share if even else math.inf
        units = [u for w in workloads for u in _split(w, _limit(w.unit, wanted, count, capacity))]
        if not candidates or len(units) > sum(map(len, candidates[-1][1])):
            shards = _deal(units, count, capacity)
            candidates.append((max(map(capacity.wall_time, shards)), shards))
    best = min(seconds for seconds, _ in candidates)
    tolerated = best + max(best * _LEAST_GAIN, capacity.startup)
    return next(shards for seconds, shards in candidates if seconds <= tolerated)


def shards_for(workloads: Sequence[Workload], target: float, capacity: Capacity, most: int) -> int:
    """The fewest shards that end within the target, or else as many as still help."""

    def longest(count: int) -> float:
        return max(map(capacity.wall_time, pack(workloads, count, capacity)))

    even = capacity.even_split((workload.unit for workload in workloads), 1)
    low = 0
    high = min(most, max(1, math.ceil(even / target)))
    seconds = longest(high)
    while seconds > target:
        more = min(most, high * 2)
        if (shorter := longest(more)) > seconds * (1 - _LEAST_GAIN):
            target = seconds
        else:
            low, high = high, more
            seconds = shorter
    while high - low > 1:
        middle = (low + high) // 2
        if longest(middle) <= target:
            high = middle
        else:
            low = middle
    return high


def _limit(unit: Unit, wanted: float, count: int, capacity: Capacity) -> float:
    if unit.serial and count == 1:
        return LONGEST_UNIT
    least = max(_LEAST_STARTUPS_IN_A_PIECE * capacity.startup_of(unit), 1.0)
    return max(min(wanted, LONGEST_UNIT), least)


def _split(workload: Workload, limit: float) -> list[Unit]:
    """Keeps classes whole where they fit. One part takes the rest, with any unknown classes."""
    unit, classes = workload.unit, workload.classes
    if classes is None or unit.estimate <= limit:
        return [unit]
    by_length = sorted(classes, key=lambda name: (-classes[name], name))
    groups = [[name] for name in by_length if classes[name] > limit]
    groups += _grouped([name for name in by_length if classes[name] <= limit], classes, limit)

    def setup_of(names: Iterable[str]) -> float:
        return math.fsum(min(workload.setups.get(name, 0.0), classes[name]) for name in names)

    if len(groups) < 2:
        return _sliced(unit, setup_of(classes), limit)
    others = tuple(sorted(name for group in groups[:-1] for name in group))
    parts = [*(Part(tuple(sorted(group)), False) for group in groups[:-1]), Part(others)]
    pieces = []
    for part, group in zip(parts, groups, strict=True):
        seconds = math.fsum(classes[name] for name in group)
        pieces += _sliced(replace(unit, part=part, estimate=seconds), setup_of(group), limit)
    return pieces


def _grouped(names: list[str], classes: ByClass, limit: float) -> list[list[str]]:
    groups: list[list[str]] = []
    room: list[float] = []
    for name in names:
        index = next((i for i, left in enumerate(room) if classes[name] <= left + 1e-9), len(room))
        if index == len(room):
            groups.append([])
            room.append(limit)
        groups[index].append(name)
        room[index] -= classes[name]
    return groups


def _sliced(unit: Unit, setup: float, limit: float) -> list[Unit]:
    """Each slice pays the set-up, so it is given tests for at least about as long."""
    in_tests = unit.estimate - setup
    room = max(limit - setup, setup)
    count = max(1, math.ceil(in_tests / room - 1e-6))
    return [replace(piece, estimate=setup + in_tests / count) for piece in unit.sliced(count)]


def _deal(units: Iterable[Unit], count: int, capacity: Capacity) -> Shards:
    """Each unit, longest first, goes to the worker that is free first. Serial ones hold up all."""
    shards: list[list[Unit]] = [[] for _ in range(count)]
    ordered = longest_first(units)
    free = [(0.0, 0, index) for index in range(count)]
    for is_serial in (True, False):
        for unit in (unit for unit in ordered if unit.serial is is_serial):
            seconds, worker, index = free[0]
            shards[index].append(unit)
            heapq.heapreplace(free, (seconds + capacity.cost(unit), worker, index))
        if is_serial:
            workers = range(capacity.workers)
            free = sorted((seconds, w, index) for seconds, _, index in free for w in workers)
    return tuple(tuple(longest_first(shard)) for shard in shards)
