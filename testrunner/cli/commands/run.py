"""Runs one shard of the job, which is what happens if no command is given."""

import itertools

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.affected import affected_as_requested
from testrunner.engine.commands.disabled import rerun_disabled
from testrunner.engine.commands.inquiry import inquire
from testrunner.engine.engine import Engine
from testrunner.engine.ordering import ordered_units
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    request = request_from(arguments)
    runs = not (request.running.dry_run or request.running.inquiry)
    request = request.with_mode(splits_files=True, runs_tests=runs, is_reported=runs)
    if request.sharding.has_peers and runs:
        from testrunner.engine import build

        server = build.server_for(request)
        with open_engine(request, holds_notes=True) as engine:
            return build.run_in_build(engine, server)
    with open_engine(request, holds_notes=runs) as engine:
        _refuse_half_a_queue(engine)
        if request.running.inquiry:
            return inquire(engine)
        units = ordered_units(engine)
        plan = engine.plan
        unaffected = 0
        if affected := affected_as_requested(engine, units):
            units, unaffected = affected.units, affected.left_out
        if request.running.dry_run:
            seconds = plan.capacity.wall_time(plan.shards[engine.shard[0] - 1])
            engine.profile.print_dry_run(plan.job, units, seconds)
            return ExitCode.PASSED
        if engine.profile.briefing.filters.repeats:
            return rerun_disabled(engine, units)
        if not request.running.is_repeated:
            return run_shard(Run(engine, units, unaffected=unaffected))
        most = arguments.flags.repeat
        for number in itertools.count(1):
            print(f"Round {number}{f' of {most}' if most else ''}", flush=True)
            exit_code = run_shard(Run(engine, units, unaffected=unaffected))
            if exit_code is not ExitCode.PASSED or number == most or not units:
                break
            engine.next_round()
        if exit_code is ExitCode.FAILED:
            print(f"It failed in round {number}.")
        return exit_code


def _refuse_half_a_queue(engine: Engine) -> None:
    """Refuses a queue option that lacks its partner, unless a conftest defines that option."""
    request, clashes = engine.request, engine.discovered.found.clashes
    given = {"--queue": request.sharding.queue, "--build": request.sharding.build}
    for name, value in {**given, "--queue-lease": request.sharding.queue_lease}.items():
        if value is not None and name not in clashes and not request.sharding.has_peers:
            raise UsageError(f"{name} needs {' and '.join(n for n in given if given[n] is None)}")
