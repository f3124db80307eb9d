"""`plan` prints how the job is cut into shards."""

import json

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.startup import open_engine
from testrunner.model.results import ExitCode
from testrunner.model.units import MOST_SHARDS
from testrunner.reporting.text.plans import print_errors, print_plan
from testrunner.support.wording import duration


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    shards = flags.shards or (MOST_SHARDS if flags.target_time else 1)
    request = request_from(arguments).with_mode(runs_tests=False, splits_files=True)
    request = request.with_sharding(shard=None, shards=shards, target_time=flags.target_time)
    with open_engine(request) as engine:
        found = engine.collect(engine.units) if flags.tests else None
    plan, tests = engine.plan, found.tests if found else None
    if flags.target_time and max(map(plan.capacity.wall_time, plan.shards)) > flags.target_time:
        engine.notify(f"no number of shards ends within {duration(flags.target_time)}")
    if flags.json:
        print(json.dumps(plan.document(tests), indent=2))
    else:
        print_plan(plan, tests)
    return ExitCode.FAILED if found and print_errors(found.endings) else ExitCode.PASSED
