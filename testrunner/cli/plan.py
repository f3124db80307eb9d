"""`plan`: how the job is cut into shards."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from testrunner.cli.arguments import Request
from testrunner.cli.listing import report_errors
from testrunner.cli.session import Notices, open_session
from testrunner.model import ExitCode, Unit
from testrunner.planning.plan import Plan
from testrunner.wording import counted, duration


def execute(request: Request) -> ExitCode:
    flags, notify = request.flags, Notices()
    with open_session(request, notify) as session:
        found = session.collect(session.units) if flags.tests else None
    plan, tests = session.plan, found.tests if found else None
    times = list(map(plan.capacity.wall_time, plan.shards))
    if flags.target_time and max(times) > flags.target_time:
        notify(f"no number of shards ends within {duration(flags.target_time)}")
    if flags.json:
        print(json.dumps(plan.document(tests), indent=2))
    else:
        print(f"Plan {plan.digest}: {plan.job}")
        for index, (units, seconds) in enumerate(zip(plan.shards, times, strict=True), 1):
            print(f"Shard {index}: {counted(len(units), 'unit')}, about {duration(seconds)}")
            print_units(units, tests)
        print(_balance(plan, times))
    return ExitCode.FAILED if found and report_errors(found) else ExitCode.PASSED


def _balance(plan: Plan, times: list[float]) -> str:
    capacity, files, parts = plan.capacity, dict[str, Unit](), Counter[str]()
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
        remarks = "".join(
            f"  ({text})" for text in (str(unit.part), "serial" * unit.serial) if text
        )
        print(f"{duration(unit.estimate):>8}  {names}{remarks}")
        for test_id in filter(unit.part.takes, (tests or {}).get(unit.file, ())):
            print(f"{'':12}{test_id}")
