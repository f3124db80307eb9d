"""A plan, and what its files hold, for people to read."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from testrunner import events
from testrunner.model.units import Unit
from testrunner.planning.plan import Plan
from testrunner.support.notices import say
from testrunner.support.wording import counted, duration


def print_plan(plan: Plan, tests: Mapping[str, Sequence[str]] | None) -> None:
    times = list(map(plan.capacity.wall_time, plan.shards))
    print(f"Plan {plan.digest}: {plan.job}")
    for index, (units, seconds) in enumerate(zip(plan.shards, times, strict=True), 1):
        print(f"Shard {index}: {counted(len(units), 'unit')}, about {duration(seconds)}")
        print_units(units, tests)
    print(_balance(plan, times))


def print_errors(endings: Mapping[str, events.UnitFinished]) -> bool:
    """Print the errors of the files, and return whether there are any."""
    errors = sorted((file, ending.error) for file, ending in endings.items() if ending.error)
    for file, error in errors:
        say(f"ERROR {file}: {error}")
    return bool(errors)


def _balance(plan: Plan, times: list[float]) -> str:
    capacity = plan.capacity
    files: dict[str, Unit] = {}
    parts: Counter[str] = Counter()
    for unit in (unit for shard in plan.shards for unit in shard):
        before = files[unit.file].estimate if unit.file in files else 0.0
        files[unit.file] = replace(unit, estimate=before + unit.estimate)
        parts[unit.file] += 1
    even = capacity.even_split(files.values(), len(times))
    split = [count for count in parts.values() if count > 1]
    return (
        f"Balance: {duration(min(times))} to {duration(max(times))}; "
        f"the longest is {max(times) / even if even else 1:.2f} times an even split\n"
        f"With {counted(capacity.workers, 'worker')} a shard and {capacity.startup:g} s a unit to "
        f"start; {counted(len(split), 'file')} split, into {counted(sum(split), 'unit')}"
    )


def print_units(units: Iterable[Unit], tests: Mapping[str, Sequence[str]] | None = None) -> None:
    for unit in units:
        names = " ".join(f"{unit.file}::{inner}" for inner in unit.select) or unit.file
        part = str(unit.part)
        remarks = f"  ({part})" if part else ""
        if unit.serial:
            remarks += "  (serial)"
        print(f"{duration(unit.estimate):>8}  {names}{remarks}")
        for test_id in filter(unit.part.takes, (tests or {}).get(unit.file, ())):
            print(f"{'':12}{test_id}")
