"""Makes the job's plan, or takes it from a file."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.cli.discover import Discovered
from testrunner.cli.flags import MOST_SHARDS
from testrunner.discovery.outline import Outline, Outliner
from testrunner.discovery.suite import Suite
from testrunner.errors import UsageError
from testrunner.metadata import Isolation
from testrunner.model import ALL_DEVICES, Unit
from testrunner.planning.durations import Durations
from testrunner.planning.estimates import Estimator, guess
from testrunner.planning.packing import Capacity, Workload, pack, shards_for
from testrunner.planning.plan import Plan
from testrunner.pytorch import checkout
from testrunner.reporting import directory
from testrunner.selection import Job
from testrunner.settings.model import Settings
from testrunner.settings.project import Project
from testrunner.source_text import read_source
from testrunner.wording import counted

_ASKS_FOR_SEVERAL = re.compile(
    r"""device_count\(\)\s*[<>]|TEST_MULTI(?:GPU|XPU|ACC)|deviceCountAtLeast|[a-z]:1["']"""
)
_COMMENT = re.compile(r"(?:^|\s)#.*")
_COMMANDS_THAT_SPLIT = ("run", "list", "plan")

Notify = Callable[[str], None]


def make_plan(
    request: Request,
    project: Project,
    settings: Settings,
    job: Job,
    found: Discovered,
    notify: Notify,
) -> Plan:
    flags = request.flags
    is_packed = request.plan is None and request.command != "repro"
    durations = read_durations(project, settings, job, notify) if is_packed else Durations()
    # A count that was only detected must not decide what a shard holds.
    stated = replace(job, device_count=settings.device_count or ALL_DEVICES)
    workloads = _workloads(project, settings, found, Estimator(stated, durations), notify)
    if request.plan:
        plan = replace(_adapted(request, request.plan, workloads), job=job, seed=settings.seed)
        if plan.digest != request.plan.digest:
            made_for = f"{request.plan.job.name} with seed {request.plan.seed}"
            raise UsageError(f"{flags.plan} was made for another job: {made_for}")
        return plan
    if request.command not in _COMMANDS_THAT_SPLIT:
        workloads = {file: Workload(workload.unit) for file, workload in workloads.items()}
    capacity = Capacity(settings.jobs or settings.planned_jobs, settings.unit_startup)
    everything, count = list(workloads.values()), flags.shard[1]
    if request.command == "plan":
        count = flags.shards or 1
        if flags.target_time:
            count = shards_for(everything, flags.target_time, capacity, MOST_SHARDS)
    shards = pack(everything, count, capacity)
    if found.dropin and request.command in _COMMANDS_THAT_SPLIT:
        slices = found.dropin.slices
        shards = tuple(tuple(p for unit in s for p in _cut(unit, slices(unit))) for s in shards)
    return Plan(job, settings.seed, shards, capacity, found.is_narrowed)


def _cut(unit: Unit, pieces: int) -> list[Unit]:
    return [replace(unit, part=p, estimate=unit.estimate / pieces) for p in unit.part.cut(pieces)]


def _workloads(
    project: Project,
    settings: Settings,
    found: Discovered,
    estimator: Estimator,
    notify: Notify,
) -> dict[str, Workload]:
    suite, picks = found.suite, found.picks
    state = directory.state_directory(project.home)
    outliner = Outliner(state / "outlines.json")
    workloads, mistakes, is_any_timed = {}, [], False
    # Without --device, only a PyTorch checkout on ROCm leases cards: one each, as upstream does.
    has_devices = settings.device not in (None, "cpu")
    for file, select in picks.items():
        source, file_id = read_source(str(file)), suite.file_id(file)
        outline = outliner.outline(source)
        mistakes += [f"{_shown(file)}:{line}: {text}" for line, text in outline.mistakes]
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
        if found.dropin:
            unit = found.dropin.planned(unit, source)
        if unit.serial or (has_devices and _counts_devices(source, outline)):
            unit = replace(unit, devices=ALL_DEVICES)
        can_split = file_id not in suite.entries and (
            estimate.is_measured and not select and not suite.matches(file, settings.keep_whole)
        )
        workloads[file_id] = Workload(unit, estimate.classes if can_split else None)
    if mistakes:
        raise UsageError("\n       ".join(mistakes))
    if outliner.has_news:
        with suppress(OSError):
            directory.create_state_directory(state)
            outliner.save()
    if estimator.has_times and picks and not is_any_timed:
        notify("the durations name none of these files, so they are split evenly")
    return workloads


def _adapted(request: Request, plan: Plan, workloads: Mapping[str, Workload]) -> Plan:
    """A plan only chooses among the files that are found here."""
    planned = {unit.file for shard in plan.shards for unit in shard}
    flags = request.flags
    is_open = plan.is_narrowed and not (request.targets or flags.include or flags.exclude)
    for files, problem in (
        (planned - set(workloads), "names {} that this job does not have"),
        (set() if is_open else set(workloads) - planned, "leaves out {}"),
    ):
        if files:
            what = problem.format(counted(len(files), "file"))
            raise UsageError(f"{flags.plan} {what}, such as {min(files)}; make the plan again")

    def adapt(unit: Unit) -> Unit:
        here = workloads[unit.file].unit
        serial = unit.serial or here.serial
        return replace(
            unit,
            serial=serial,
            as_main=here.as_main,
            isolation=here.isolation,
            devices=here.devices,
        )

    return replace(plan, shards=tuple(tuple(map(adapt, shard)) for shard in plan.shards))


def _counts_devices(source: str, outline: Outline) -> bool:
    """Such tests would skip themselves, or not exist, in a worker that sees one device."""
    is_classified = all(tests.hardware for tests in outline.tests if tests.count)
    return not is_classified and bool(_ASKS_FOR_SEVERAL.search(_COMMENT.sub("", source)))


def _isolation(settings: Settings, suite: Suite, file: Path) -> Isolation:
    matches = (level for files, level in reversed(settings.isolate) if suite.matches(file, [files]))
    return next(matches, settings.isolation)


def durations_files(project: Project, settings: Settings) -> list[str]:
    paths = [path for path in (settings.test_times, settings.class_times) if path]
    return checkout.usual_durations(project.root) if not paths and project.is_pytorch else paths


def read_durations(project: Project, settings: Settings, job: Job, notify: Notify) -> Durations:
    paths, durations = durations_files(project, settings), Durations()
    for path in paths:
        if os.path.exists(path):
            durations.read(path, job, os.environ)
    for path in paths:
        if not os.path.exists(path):
            outcome = "the other one is used alone" if durations else "files are split evenly"
            notify(f"there is no durations file {path}, so {outcome}")
    return durations


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)
