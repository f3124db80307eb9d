"""Cuts a job into shards. The same units give the same plan, in whatever order they come."""

import hashlib
import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from testrunner.codec import to_json
from testrunner.model import Unit
from testrunner.selection import Job

SCHEMA = 1

# So that files recorded as taking no time are spread out too.
_LEAST_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    job: Job
    seed: int
    shards: tuple[tuple[Unit, ...], ...]

    @property
    def digest(self) -> str:
        """Equal on two machines if they agree on what each shard holds."""
        members = [[(unit.file, unit.select) for unit in shard] for shard in self.shards]
        return hashlib.sha256(to_json(members).encode()).hexdigest()[:12]

    def document(self, tests: Mapping[str, Sequence[str]] | None = None) -> dict[str, Any]:
        """The form of `plan.json`. `tests` adds the ids of each file."""

        def describe(unit: Unit) -> dict[str, Any]:
            entry = {
                "file": unit.file,
                "estimate": round(unit.estimate, 3),
                "serial": unit.serial,
                "select": unit.select,
            }
            return entry if tests is None else {**entry, "tests": tests.get(unit.file, ())}

        shards = [
            {"index": index, "estimate": round(load(units), 3), "units": list(map(describe, units))}
            for index, units in enumerate(self.shards, 1)
        ]
        header = {"schema": SCHEMA, "digest": self.digest, "job": vars(self.job), "seed": self.seed}
        return {**header, "shards": shards}


def load(units: Iterable[Unit]) -> float:
    return sum(unit.estimate for unit in units)


def longest_first(units: Iterable[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: (-unit.estimate, unit.file))


def pack(units: Iterable[Unit], count: int) -> tuple[tuple[Unit, ...], ...]:
    """Give each unit, longest first, to the shard that has least so far."""
    shards: list[list[Unit]] = [[] for _ in range(count)]
    lightest = [(0.0, index) for index in range(count)]
    for unit in longest_first(units):
        seconds, index = lightest[0]
        shards[index].append(unit)
        heapq.heapreplace(lightest, (seconds + max(unit.estimate, _LEAST_SECONDS), index))
    return tuple(map(tuple, shards))
