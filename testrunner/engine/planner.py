"""Makes the job's plan, or takes it from a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from testrunner.discovery.outline import Outliner
from testrunner.discovery.suite import Suite
from testrunner.engine.profiles.base import Discovered, Profile
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.metadata import Isolation
from testrunner.model.units import ALL_DEVICES, Unit
from testrunner.planning.durations import Durations
from testrunner.planning.estimates import Estimator, guess
from testrunner.planning.packing import Capacity, Workload, pack, shards_for
from testrunner.planning.plan import Plan
from testrunner.protocol.with_session import SessionConfigured
from testrunner.reporting.command_lines import from_cwd
from testrunner.selection import Job
from testrunner.settings.model import Settings
from testrunner.support.seeds import collection_seed
from testrunner.support.source.source_text import read_source
from testrunner.support.wording import counted


class PlannedShard(NamedTuple):
    plan: Plan
    shard: tuple[int, int]  # It holds the shard's number, from 1, and the number of shards.
    units: tuple[Unit, ...]  # They are ready to start.


def plan_shard(
    profile: Profile, job: Job, found: Discovered, settled: SessionConfigured | None, slots: int
) -> PlannedShard:
    request = profile.request
    dist = settled.dist if settled else request.running.dist
    plan = _make_plan(profile, job, found, keeps_files=dist in ("loadfile", "loadscope"))
    everything = [unit for shard in plan.shards for unit in shard]
    own = plan.shards[request.sharding.shard - 1] if request.sharding.shard else everything
    units = profile.launched(everything, own)
    if dist == "each":
        units = _on_each_slot(units, slots)
    return PlannedShard(plan, (request.sharding.shard or 1, len(plan.shards)), units)


def _on_each_slot(units: Sequence[Unit], slots: int) -> tuple[Unit, ...]:
    """Copies the units for `--dist each`. The ids of the tests end with the slot's name."""
    return tuple(
        replace(unit, slot=slot, launch=replace(unit.launch, variant=f"gw{slot}"))
        for unit in units
        for slot in range(slots)
    )


def _make_plan(profile: Profile, job: Job, found: Discovered, keeps_files: bool) -> Plan:
    request, settings = profile.request, profile.settings
    seed = collection_seed(settings.seed or 0)  # A seed that is drawn differs between shards.
    is_packed = request.sharding.plan is None and request.mode.reads_durations
    durations = profile.durations(job) if is_packed else Durations()
    # A count that was only detected must not decide what a shard holds.
    stated = replace(job, device_count=settings.device_count or ALL_DEVICES)
    workloads = _workloads(profile, found, Estimator(stated, durations), not keeps_files)
    if request.sharding.plan:
        path, stored = request.sharding.plan
        plan = replace(_adapted(request, path, stored, workloads), job=job, seed=seed)
        if plan.digest != stored.digest:
            made_for = f"{stored.job.name} with seed {stored.seed}"
            raise UsageError(f"{path} was made for another job: {made_for}")
        return plan
    everything = [w if request.mode.splits_files else Workload(w.unit) for w in workloads.values()]
    capacity = Capacity(settings.jobs or settings.planned_jobs, settings.unit_startup)
    count = request.sharding.shards
    if request.sharding.target_time:
        count = shards_for(everything, request.sharding.target_time, capacity, most=count)
    shards = pack(everything, count, capacity)
    if request.mode.splits_files:
        shards = tuple(tuple(p for u in s for p in u.sliced(profile.slices(u))) for s in shards)
    return Plan(job, seed, shards, capacity, found.is_narrowed)


def _workloads(
    profile: Profile, found: Discovered, estimator: Estimator, may_split: bool
) -> dict[str, Workload]:
    suite, picks, settings = found.suite, found.picks, profile.settings
    outliner = Outliner(profile.project.state / "outlines.json")
    workloads = {}
    mistakes = []
    is_any_timed = False
    for file, select in picks.items():
        source, file_id = read_source(str(file)), suite.file_id(file)
        outline = outliner.outline(source)
        mistakes += [
            f"{from_cwd(str(file), os.getcwd())}:{line}: {text}" for line, text in outline.mistakes
        ]
        names = (suite.name(file), file_id.removesuffix(".py"))
        estimate = estimator.estimate(names, outline.tests, guess(source))
        is_any_timed |= estimate.is_measured
        unit = Unit(
            file=file_id,
            select=select,
            serial=suite.matches(file, settings.serial),
            estimate=estimate.seconds,
            isolation=_isolation(settings, suite, file),
        )
        unit = profile.planned(unit)
        if unit.serial:
            unit = replace(unit, devices=ALL_DEVICES)
        is_kept = profile.keeps_whole(unit) or select or suite.matches(file, settings.keep_whole)
        unit = replace(unit, may_divide=may_split and not is_kept, startup=estimate.startup)
        is_known = unit.may_divide and estimate.is_measured
        workloads[file_id] = Workload(unit, estimate.classes if is_known else None, estimate.setups)
    if mistakes:
        raise UsageError("\n       ".join(mistakes))
    outliner.save()
    if estimator.lenders:
        lenders = " and ".join(sorted(estimator.lenders))
        profile.notify(
            f"classes with no times on {settings.device} are planned by those on {lenders}"
        )
    if estimator.has_times and picks and not is_any_timed:
        profile.notify("the durations name none of these files, so they are split evenly")
    return workloads


def _adapted(request: Request, path: str, plan: Plan, workloads: Mapping[str, Workload]) -> Plan:
    """A plan only chooses among the files that are found here."""
    planned = {unit.file for shard in plan.shards for unit in shard}
    is_open = plan.is_narrowed and not (
        request.selection.targets or request.selection.include or request.selection.exclude
    )
    for files, problem in (
        (planned - set(workloads), "names {} that this job does not have"),
        (set() if is_open else set(workloads) - planned, "leaves out {}"),
    ):
        if files:
            what = problem.format(counted(len(files), "file"))
            raise UsageError(f"{path} {what}, such as {min(files)}; make the plan again")

    def adapt(unit: Unit) -> Unit:
        here = workloads[unit.file].unit
        serial = unit.serial or here.serial
        return replace(
            unit,
            serial=serial,
            as_main=here.as_main,
            isolation=here.isolation,
            devices=here.devices,
            may_divide=here.may_divide,
        )

    return replace(plan, shards=tuple(tuple(map(adapt, shard)) for shard in plan.shards))


def _isolation(settings: Settings, suite: Suite, file: Path) -> Isolation:
    matches = (level for files, level in reversed(settings.isolate) if suite.matches(file, [files]))
    return next(matches, settings.isolation)
