"""Decides which of a shard's units start, and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from testrunner.engine.engine import Engine
from testrunner.history.last_run import LastRun
from testrunner.history.measured_durations import file_times
from testrunner.model.units import WHOLE, Unit
from testrunner.planning.joining import joined
from testrunner.planning.packing import longest_first


def longest_by_history(engine: Engine) -> list[Unit]:
    """Sorts the units by the local history, which never changes what a shard holds."""
    units = list(engine.units)
    job = engine.plan.job.name
    times = {}
    with engine.notify.errors_as_notices():
        times = engine.profile.history.smoothed(job).get(job, {})
    for index, unit in enumerate(units):
        if unit.file in times and unit.part == WHOLE:
            known = file_times(times[unit.file])
            seconds = sum(known.classes.values())
            units[index] = replace(unit, estimate=seconds, startup=known.startup)
    return sorted(longest_first(units), key=lambda unit: (unit.serial, -unit.launch.priority))


def by_priority(engine: Engine) -> list[Unit]:
    units = longest_by_history(engine)
    if engine.pool.slots > 1:
        return units
    # One worker gains nothing by another order, and a file may need what an earlier one wrote.
    places = {file: place for place, file in enumerate(engine.setup.files)}
    return sorted(units, key=lambda unit: places.get(unit.file, len(places)))


def ordered_units(engine: Engine) -> list[Unit]:
    units = by_priority(engine)
    found, last_run = engine.discovered.found, LastRun(engine.project.state)
    if found.clears_cache:
        last_run.forget()
    if found.by_cache == "--sw":
        engine.use_one_slot()
    if engine.request.selection.last_failed or found.last_failed:
        units = last_failed(engine, units, last_run.before)
    return joined(units, engine.setup.files)


def last_failed(
    engine: Engine, units: list[Unit], failures: dict[str, tuple[str, ...]]
) -> list[Unit]:
    failed = []
    for unit in (unit for unit in units if unit.file in failures):
        taken = filter(unit.takes, failures[unit.file])
        tests = tuple(test for test in taken if not unit.tests or test in unit.tests)
        if tests or not failures[unit.file]:
            failed.append(replace(unit, tests=tests) if tests else unit)
    # The tests may have been renamed since, so they are looked for where that is possible.
    is_unknown = any(u.tests is None or u.launch.steps or u.launch.handler for u in failed)
    engine.import_only({file for unit in failed for file in unit.files})
    if is_unknown or engine.has_any(failed):
        return failed
    engine.import_only(set(engine.setup.files))
    if not failures and engine.discovered.found.none_unless_failed:
        return []
    engine.notify("none of these tests failed last time, so all run")
    return units


def in_sessions_order(units: Sequence[Unit], positions: Mapping[str, int]) -> list[Unit]:
    """Files without a test come first, as pytest begins with what it could not collect."""
    last = max(positions.values(), default=0) + 1
    placed = []
    for unit in units:
        first = min((positions[file] for file in unit.files if file in positions), default=0)
        placed.append(replace(unit, position=last if unit.launch.other_root_path else first))
    return sorted(placed, key=lambda unit: (unit.position, unit.file in positions))
