"""`repro`: a recorded shard, again."""

import os
import time
from dataclasses import replace

from testrunner.cli.adoption import adopt
from testrunner.cli.arguments import Request
from testrunner.cli.job import fill_in
from testrunner.cli.run import run_units
from testrunner.cli.session import Notices, open_session
from testrunner.errors import UsageError
from testrunner.machine import describe_machine, differences
from testrunner.model import ExitCode, Launch, Unit
from testrunner.planning.plan import Plan, read_plan
from testrunner.reporting import directory
from testrunner.reporting.recorded import RecordedRun, RecordedUnit, read_run

_SAME = "The commit, Python, packages, device and image are as in the recorded run."


def execute(request: Request) -> ExitCode:
    start, flags, notify = time.monotonic(), request.flags, Notices()
    if len(request.targets) != 1:
        raise UsageError("repro takes one report directory")
    run = read_run(request.targets[0])
    if flags.report_dir and os.path.realpath(flags.report_dir) == os.path.realpath(run.directory):
        raise UsageError("--report-dir would overwrite the report that is being reproduced")
    if run.started.merged:
        raise UsageError(f"{run.directory} joins several shards; repro takes the report of one")
    plan = _plan_of(run)
    wanted = [_until(run, flags.until)] if flags.until else _all_units(run, plan)
    if not wanted:
        print("That shard had nothing to run.")
        return ExitCode.PASSED
    notify.hold()
    everything = [unit.file for shard in plan.shards for unit in shard]
    adopt(request, run, [unit.file for unit in wanted], notify, everything)
    fill_in(request, {"jobs": run.started.recipe.jobs})
    flags.shard = [1, 1]
    with open_session(request, notify) as session:
        here = describe_machine(session.project.home, session.device_name)
        lines = [f"  {line}" for line in differences(run.started.recipe.machine, here)]
        print("\n".join(["This differs from the recorded run:", *lines]) if lines else _SAME)
        local = {unit.key: unit for unit in session.units}
        if strangers := [unit.file for unit in wanted if unit.key not in local]:
            raise UsageError(f"{strangers[0]} has another id here than in that run; give --root")
        units = [
            replace(u, as_main=local[u.key].as_main, launch=local[u.key].launch) for u in wanted
        ]
        if flags.isolation != run.started.recipe.isolation:
            units = [replace(unit, isolation=flags.isolation) for unit in units]
        template = replace(session.workers.template, requires_all=True)
        session = replace(
            session,
            plan=replace(plan, job=session.plan.job),
            workers=replace(session.workers, template=template),
            jobs=max(1, min(session.most_jobs, len(units))),
        )
        flags.shard = run.started.shard
        return run_units(session, units, notify, start)


def _plan_of(run: RecordedRun) -> Plan:
    plan = read_plan(str(path := run.directory / directory.PLAN))
    index, count = run.started.shard
    if plan.digest != run.started.digest or not 1 <= index <= count == len(plan.shards):
        raise UsageError(f"{path} is not the plan of the run in {directory.EVENTS}")
    return plan


def _until(run: RecordedRun, wanted: str) -> Unit:
    recorded, test = run.find(wanted)
    return _unit(recorded, Unit(""), recorded.order[: recorded.order.index(test) + 1])


def _all_units(run: RecordedRun, plan: Plan) -> list[Unit]:
    """In the order in which they started. Where no tests were recorded, the plan's rule holds."""
    planned = {(unit.file, unit.part): unit for unit in plan.shards[run.started.shard[0] - 1]}
    units = [
        _unit(r, planned.pop((r.started.file, r.started.part), Unit("")), r.collected)
        for r in run.units.values()
        if not r.started.is_follow_up
    ]
    rest = (replace(unit, isolation=run.started.recipe.isolation) for unit in planned.values())
    return units + [unit for unit in rest if unit.file in run.started.estimates]


def _unit(recorded: RecordedUnit, planned: Unit, tests: list[str]) -> Unit:
    started = recorded.started
    return replace(
        planned,
        file=started.file,
        tests=tuple(tests) or None,
        part=started.part,
        serial=started.serial,
        isolation=started.isolation,
        launch=Launch(started.variant),
        devices=max(1, len(started.devices)),
    )
