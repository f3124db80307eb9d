"""`plan`: how the job is cut into shards."""

import json
from collections.abc import Iterable, Mapping, Sequence

from testrunner.cli.arguments import Request
from testrunner.cli.listing import report_errors
from testrunner.cli.session import Notices, open_session
from testrunner.model import ExitCode, Unit
from testrunner.planning.plan import load
from testrunner.wording import counted, duration


def execute(request: Request) -> ExitCode:
    with open_session(request, Notices()) as session:
        found = session.collect(session.units) if request.flags.tests else None
    plan, tests = session.plan, found.tests if found else None
    if request.flags.json:
        print(json.dumps(plan.document(tests), indent=2))
    else:
        print(f"Plan {plan.digest}: {plan.job}")
        for index, units in enumerate(plan.shards, 1):
            print(f"Shard {index}: {counted(len(units), 'file')}, about {duration(load(units))}")
            print_units(units, tests)
    return ExitCode.FAILED if found and report_errors(found) else ExitCode.PASSED


def print_units(units: Iterable[Unit], tests: Mapping[str, Sequence[str]] | None = None) -> None:
    for unit in units:
        names = " ".join(f"{unit.file}::{inner}" for inner in unit.select) or unit.file
        print(f"{duration(unit.estimate):>8}  {names}{'  (serial)' if unit.serial else ''}")
        for test_id in (tests or {}).get(unit.file, ()):
            print(f"{'':12}{test_id}")
