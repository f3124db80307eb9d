"""A job cut into shards, and its file."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from testrunner.errors import UsageError
from testrunner.model.units import Unit
from testrunner.planning.packing import Capacity, Shards
from testrunner.selection import Job
from testrunner.support.codec import MISMATCHES, from_data, to_json
from testrunner.support.disk.files import read_object
from testrunner.support.records import frozen

SCHEMA = 1

# All that a plan file can say about a unit.
_UNIT_FIELDS = ("file", "estimate", "serial", "select", "part")
_MOST_WORKERS = 4096


@frozen
class Plan:
    job: Job
    seed: int
    shards: Shards
    capacity: Capacity
    is_narrowed: bool = False  # It is for some of the suite's files.

    @cached_property
    def digest(self) -> str:
        """It is equal on two machines if they agree on what each shard holds."""
        job = (self.job.device, sorted(self.job.frequencies), sorted(self.job.hardware), self.seed)
        members = [[(unit.file, unit.select, unit.part) for unit in shard] for shard in self.shards]
        return hashlib.sha256(to_json([job, members]).encode()).hexdigest()[:12]

    def document(self, tests: Mapping[str, Sequence[str]] | None = None) -> dict[str, Any]:
        """The form of `plan.json`. `tests` are the ids of each file."""

        def describe(unit: Unit) -> dict[str, Any]:
            entry = {name: getattr(unit, name) for name in _UNIT_FIELDS}
            entry.update(estimate=round(unit.estimate, 3), part=vars(unit.part))
            if unit.startup is not None:
                entry["startup"] = round(unit.startup, 3)
            if tests is not None:
                entry["tests"] = list(filter(unit.part.takes, tests.get(unit.file, ())))
            return entry

        shards = [
            {
                "index": index,
                "estimate": round(self.capacity.wall_time(units), 3),
                "units": list(map(describe, units)),
            }
            for index, units in enumerate(self.shards, 1)
        ]
        header = {"schema": SCHEMA, "digest": self.digest, "job": vars(self.job), "seed": self.seed}
        return {**header, **vars(self.capacity), "narrowed": self.is_narrowed, "shards": shards}


def read_plan(path: str) -> Plan:
    return plan_from(read_object(path, "a plan"), path)


def plan_from(document: dict[str, Any], path: str) -> Plan:
    """`path` says where the document is from."""
    if document.get("schema") != SCHEMA:
        raise UsageError(
            f"{path}: schema {document.get('schema')!r}, but this runner reads {SCHEMA}"
        )
    place = "its header"
    try:
        job = from_data(Job, dict(document["job"]))
        seed = from_data(int, document["seed"])
        capacity = from_data(Capacity, document)
        is_narrowed = from_data(bool, document["narrowed"])
        if not (0 < capacity.workers <= _MOST_WORKERS and 0 <= capacity.startup < 1e9):
            raise ValueError("workers or startup is out of range")
        shards = []
        for index, shard in enumerate(document["shards"], 1):
            place = f"shard {index}"
            shards.append(tuple(map(_unit, shard["units"])))
    except MISMATCHES as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"{path}: in {place}: {cause}") from None
    plan = Plan(job, seed, tuple(shards), capacity, is_narrowed)
    if not shards or plan.digest != document.get("digest"):
        raise UsageError(f"{path}: its digest does not fit its contents; a plan cannot be edited")
    return plan


def _unit(entry: dict[str, Any]) -> Unit:
    stated = {name: entry[name] for name in _UNIT_FIELDS}
    unit = from_data(Unit, {**stated, "startup": entry.get("startup")})
    are_times_sound = all(0 <= seconds < 1e12 for seconds in (unit.estimate, unit.startup or 0))
    if not (1 <= unit.part.slice[0] <= unit.part.slice[1] and are_times_sound):
        raise ValueError(f"the slice or the estimate of {unit.file} is out of range")
    return unit
