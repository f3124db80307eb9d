"""Runs a recorded shard again."""

import os
from dataclasses import replace

from testrunner.engine.planner import PlannedShard
from testrunner.engine.request import Request
from testrunner.engine.restored_settings import as_recorded
from testrunner.engine.run import Run
from testrunner.engine.shard import run_shard
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode
from testrunner.model.units import Launch, Unit
from testrunner.planning.plan import Plan, read_plan
from testrunner.reporting import layout
from testrunner.reporting.recorded import RecordedRun, RecordedUnit
from testrunner.support.machine import describe_machine, differences

_SAME = "The commit, Python, packages, device and image are as in the recorded run."


def reproduce(request: Request, recorded: RecordedRun, until: str | None) -> ExitCode:
    started, report_dir = recorded.started, request.output.report_dir
    if report_dir and os.path.realpath(report_dir) == os.path.realpath(recorded.directory):
        raise UsageError("--report-dir would overwrite the report that is being reproduced")
    if started.merged:
        raise UsageError(
            f"{recorded.directory} joins several {started.noun}s; repro takes the report of one"
        )
    plan = _plan_of(recorded)
    if until:
        wanted = [_until(recorded, until)]
    elif started.build:
        wanted = _as_taken(recorded, plan)
    else:
        wanted = _all_units(recorded, plan)
    if not wanted:
        print(f"That {started.noun} had nothing to run.")
        return ExitCode.PASSED
    request = request.defaulting(jobs=started.recipe.jobs)
    request = request.with_mode(reads_durations=False, is_reported=True)
    everything = [unit.file for shard in plan.shards for unit in shard]
    with (
        as_recorded(
            request, recorded, [f for unit in wanted for f in unit.files], everything
        ) as request,
        open_engine(request, holds_notes=True) as engine,
    ):
        machine = describe_machine(engine.project.home, engine.hardware.name)
        lines = [f"  {line}" for line in differences(started.recipe.machine, machine)]
        print("\n".join(["This differs from the recorded run:", *lines]) if lines else _SAME)
        local = {unit.key: unit for unit in engine.units}
        local.update((unit.key, unit) for unit in wanted if unit.is_joint)
        if unknown := [unit.file for unit in wanted if unit.key not in local]:
            raise UsageError(f"{unknown[0]} has another id here than in that run; give --root")
        units = []
        for unit in wanted:
            here = local[unit.key]
            units.append(replace(unit, as_main=here.as_main, launch=here.launch, slot=here.slot))
        if (isolation := engine.settings.isolation) != started.recipe.isolation:
            units = [replace(unit, isolation=isolation) for unit in units]
        engine.adopt_recorded_shard(PlannedShard(plan, started.shard, tuple(units)))
        is_partial = bool(until or started.build)
        run = Run(engine, units, is_partial=is_partial, inputs=[str(recorded.directory)])
        return run_shard(run)


def _plan_of(run: RecordedRun) -> Plan:
    path = run.directory / layout.PLAN
    plan = read_plan(str(path))
    index, count = run.started.shard
    if plan.digest != run.started.digest or not 1 <= index <= count == len(plan.shards):
        raise UsageError(f"{path} is not the plan of the run in {layout.EVENTS}")
    return plan


def _until(run: RecordedRun, wanted: str) -> Unit:
    recorded, test = run.find(wanted)
    return _unit(recorded, Unit(""), recorded.order[: recorded.order.index(test) + 1])


def _all_units(run: RecordedRun, plan: Plan) -> list[Unit]:
    """Returns the units in the order in which they started.

    Where no tests were recorded, the plan's rule holds.
    """
    planned = {(unit.file, unit.part): unit for unit in plan.shards[run.started.shard[0] - 1]}
    units = []
    for first in (unit for unit in run.units.values() if not unit.started.is_follow_up):
        own = planned.pop((first.started.file, first.started.part), Unit(""))
        pieces = run.pieces_of(first)
        units += [
            replace(_unit(recorded, own, tests), is_piece=len(pieces) > 1)
            for recorded, tests in pieces
        ]
    rest = (replace(unit, isolation=run.started.recipe.isolation) for unit in planned.values())
    return units + [unit for unit in rest if unit.file in run.started.estimates]


def _as_taken(run: RecordedRun, plan: Plan) -> list[Unit]:
    """Returns a unit for each worker of a build's runner, with the tests that it began."""
    planned = {(unit.file, unit.part): unit for unit in plan.shards[0]}
    units = []
    for worker in run.units.values():
        started = worker.started
        is_broken = worker.has_error and not (worker.collected or started.is_follow_up)
        if worker.order or is_broken:
            unit = _unit(worker, planned.get((started.file, started.part), Unit("")), worker.order)
            units.append(
                replace(unit, is_piece=started.is_piece or worker.order != worker.collected)
            )
    return units


def _unit(recorded: RecordedUnit, planned: Unit, tests: list[str]) -> Unit:
    started = recorded.started
    return replace(
        planned,
        imports=started.files,
        takes_imports=bool(started.files),
        file=started.file,
        tests=tuple(tests) or None,
        part=started.part,
        serial=started.serial,
        isolation=started.isolation,
        launch=Launch(started.variant),
        devices=max(1, len(started.devices)),
    )
