"""Which of a shard's units start, and in what order."""

from collections.abc import Sequence
from dataclasses import replace

from testrunner.engine.engine import Engine
from testrunner.errors import UsageError
from testrunner.execution.whole_suite import WholeSuite
from testrunner.history.last_run import LastRun
from testrunner.model import STARTUP, WHOLE, Unit
from testrunner.planning.arranging import in_turn, pieces
from testrunner.planning.joining import joined
from testrunner.planning.packing import longest_first
from testrunner.protocol.to_worker import Task
from testrunner.protocol.with_lead import Arranger
from testrunner.support.wording import counted

_ACROSS_FILES = "pytest-order's marks hold within each file, but not across files"


def longest_by_history(engine: Engine) -> list[Unit]:
    """What ran here before may reorder them, no more."""
    units, job, times = list(engine.units), engine.plan.job.name, {}
    with engine.notify.instead_of_errors():
        times = engine.profile.history.smoothed(job).get(job, {})
    for index, unit in enumerate(units):
        if unit.file in times and unit.part == WHOLE:
            classes = dict(times[unit.file])
            startup = classes.pop(STARTUP, None)
            units[index] = replace(unit, estimate=sum(classes.values()), startup=startup)
    return sorted(longest_first(units), key=lambda unit: (unit.serial, -unit.launch.priority))


def by_priority(engine: Engine) -> list[Unit]:
    units = longest_by_history(engine)
    if engine.pool.slots > 1 or not engine.profile.is_one_session:
        return units
    # One worker gains nothing by another order, and a file may need what an earlier one wrote.
    places = {file: place for place, file in enumerate(engine.setup.files)}
    return sorted(units, key=lambda unit: places.get(unit.file, len(places)))


def ordered_units(engine: Engine) -> list[Unit]:
    units = by_priority(engine)
    surveyed, last_run = engine.discovered.surveyed, LastRun(engine.project.state)
    if surveyed.clears_cache:
        last_run.forget()
    units = as_pytest_arranges(engine, units)
    is_asked = engine.request.last_failed or surveyed.last_failed
    units = last_failed(engine, units, last_run.before) if is_asked else units
    return joined(units, engine.setup.files)


def last_failed(
    engine: Engine, units: list[Unit], failures: dict[str, tuple[str, ...]]
) -> list[Unit]:
    failed = []
    for unit in (unit for unit in units if unit.file in failures):
        tests = tuple(t for t in failures[unit.file] if unit.takes(t) and t in (unit.tests or [t]))
        if tests or not failures[unit.file]:
            failed.append(replace(unit, tests=tests) if tests else unit)
    # They may have been renamed since.
    is_unknown = any(u.tests is None or u.launch.steps or u.launch.handler for u in failed)
    if is_unknown or engine.has_any(failed):
        return failed
    if not failures and engine.discovered.surveyed.none_unless_failed:
        return []
    engine.notify("none of these tests failed last time, so all run")
    return units


def as_pytest_arranges(engine: Engine, units: Sequence[Unit]) -> list[Unit]:
    """Where an option or a plugin has to see the whole suite, one worker collects that first."""
    arrangers = engine.discovered.surveyed.arrangers
    if arrangers and (abroad := [unit for unit in units if unit.launch.abroad]):
        return [*as_pytest_arranges(engine, [u for u in units if not u.launch.abroad]), *abroad]
    is_only_order = arrangers == (Arranger.ORDER,)
    if not (arrangers and units) or (is_only_order and len({unit.file for unit in units}) < 2):
        return list(units)
    whole = WholeSuite(engine.pool, engine.setup, Task.COLLECT, engine.pytests_targets())
    if whole.exit_code is None or "" in whole.broken:
        engine.notify(f"{arrangers[0].value} has no effect: pytest cannot collect the whole suite")
        return list(units)
    broken = [u for u in units if any(f"{u.file}/".startswith(f"{b}/") for b in whole.broken)]
    arranged = pieces([unit for unit in units if unit not in broken], whole.tests)
    is_in_sequence = Arranger.STEPWISE in arrangers
    if Arranger.ORDER in arrangers and whole.are_ordered:
        is_in_sequence |= _keeps_order_of_files(engine, arranged)
    if is_only_order:
        first = {unit.file: index for index, unit in enumerate(arranged) if is_in_sequence}
        arranged = sorted(units, key=lambda unit: first.get(unit.file, 0))
    elif any(unit.launch.variant for unit in units):
        raise UsageError(f"{arrangers[0].value} does not go with --dist each")
    else:
        if Arranger.FIRST not in arrangers and not is_in_sequence:
            arranged = _joined(arranged)
        arranged = broken + in_turn(arranged, 1 if is_in_sequence else engine.pool.slots)
    if Arranger.STEPWISE in arrangers:
        engine.notify(f"--sw goes on with {counted(len(whole.tests), 'test')}, one at a time")
    if is_in_sequence:
        engine.pool.slots = 1
    return [replace(unit, serial=unit.serial and not is_in_sequence) for unit in arranged]


def _keeps_order_of_files(engine: Engine, arranged: list[Unit]) -> bool:
    if engine.are_slots_asked_for and engine.pool.slots > 1:
        engine.notify(f"{_ACROSS_FILES}, as under xdist; -j 1 keeps the order of the files")
    elif len(_joined(arranged)) < len(arranged):
        engine.notify(
            f"{_ACROSS_FILES}, since they would split a file; mark whole files, or give "
            "--order-scope=module"
        )
    else:
        return True
    return False


def _joined(units: Sequence[Unit]) -> list[Unit]:
    """The pieces of each unit, together again."""
    joined: dict[object, Unit] = {}
    for unit in units:
        if earlier := joined.get(key := (unit.key, unit.part)):
            tests = (*(earlier.tests or ()), *(unit.tests or ()))
            unit = replace(unit, tests=tests, estimate=earlier.estimate + unit.estimate)
        joined[key] = unit
    return list(joined.values())
