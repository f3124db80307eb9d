"""No command: run one shard of the job."""

import itertools
from dataclasses import replace

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.disabled import rerun_disabled
from testrunner.engine.engine import open_engine
from testrunner.engine.inquiry import inquire
from testrunner.engine.ordering import ordered_units
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.model import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    request = request_from(arguments)
    runs = not (request.dry_run or request.inquiry)
    request = replace(request, splits_files=True, runs_tests=runs, is_reported=runs)
    with open_engine(request, holds_notes=runs) as engine:
        if request.inquiry:
            return inquire(engine)
        units, plan = ordered_units(engine), engine.plan
        if request.dry_run:
            seconds = plan.capacity.wall_time(plan.shards[engine.shard[0] - 1])
            engine.profile.print_dry_run(plan.job, units, seconds)
            return ExitCode.PASSED
        if engine.profile.briefing.filters.repeats:
            return rerun_disabled(engine, units)
        if not request.is_repeated:
            return run_shard(Run(engine, units))
        most = arguments.flags.repeat
        for number in itertools.count(1):
            print(f"Round {number}{f' of {most}' if most else ''}", flush=True)
            exit_code = run_shard(Run(engine, units))
            if exit_code is not ExitCode.PASSED or number == most or not units:
                break
            engine.renew_lead(is_same=False)
        if exit_code is ExitCode.FAILED:
            print(f"It failed in round {number}.")
        return exit_code
