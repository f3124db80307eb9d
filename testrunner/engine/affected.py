"""Selects the units that a change can reach, likeliest to fail first, for `--changed`."""

import os
from collections.abc import Collection, Mapping, Sequence

from testrunner.engine.engine import Engine
from testrunner.engine.uses import scopes
from testrunner.history import uses
from testrunner.history.last_run import LastRun
from testrunner.history.reach import Change, ChangeImpact, Reach, known_modules
from testrunner.model.units import Unit
from testrunner.reporting.recorded import is_report
from testrunner.support.disk.files import read_object
from testrunner.support.disk.fingerprints import UNKNOWN
from testrunner.support.records import frozen
from testrunner.support.source.ownership import is_environment
from testrunner.support.source.repository import is_tool_file
from testrunner.support.wording import counted, first_few, matches_any

STILL_FAILING = "left out, and failing when last run"
_MOST_NAMED = 3


@frozen
class Affected:
    units: list[Unit]
    reaches: dict[str, Reach]  # It has every file, also those that are left out.
    failing_left_out: Sequence[str] = ()

    @property
    def left_out(self) -> int:
        return sum(not reach.is_reached for reach in self.reaches.values())


def affected_as_requested(engine: Engine, units: Sequence[Unit]) -> Affected | None:
    """Selects or ranks the units by change. Returns None if the request asks for neither."""
    request = engine.request
    if not (request.selection.is_by_change or request.selection.changed_first):
        return None
    since = request.selection.changed_since or request.selection.changed_first
    touched = touched_since_runs(engine)
    # git answers for all other files. In a fresh checkout, their times would say nothing.
    ignored = {path: touched[path] for path in engine.tree.ignored(sorted(touched))}
    change = change_of(engine, engine.tree.changes(since), ignored)
    found = affected(engine, units, change)
    what = f"{counted(len(change.paths), 'file')} changed" + (f" since {since}" if since else "")
    if change.paths:
        what += f" ({first_few(change.paths, _MOST_NAMED)})"
    reached = f"{len(found.reaches) - found.left_out} of {counted(len(found.reaches), 'test file')}"
    if not request.selection.is_by_change:
        engine.notify(f"{what}; {reached} may be affected, and start first")
        chosen = set(found.units)
        return Affected([*found.units, *(unit for unit in units if unit not in chosen)], {})
    engine.notify(f"{what}; {reached} may be affected{_why(found)}")
    name_failing_left_out(engine, found)
    return found


def name_failing_left_out(engine: Engine, found: Affected) -> None:
    if failing := found.failing_left_out:
        engine.notify(f"{STILL_FAILING}: {first_few(failing, _MOST_NAMED)}")


def change_of(engine: Engine, paths: Collection[str], touched: Mapping[str, float]) -> Change:
    counted_paths = relevant_paths(engine, paths)
    return Change(counted_paths, engine.tree.top, _test_files(engine), _records(engine), touched)


def touched_since_runs(engine: Engine) -> dict[str, float]:
    """Returns the files that changed after a record was saved, with their times.

    What changed during a later run counts too: its tests may have written it, but so may a build.
    """
    oldest = _records(engine).oldest
    if oldest is None:
        return {}
    touched = dict(engine.tree.modified_since(oldest, _holds_only_output))
    return {path: touched[path] for path in relevant_paths(engine, touched)}


def modules_of(engine: Engine) -> tuple[set[str], set[str]]:
    """Returns the known modules, and the files that stayed the same in their importers' last run.

    Test files are among both. A change to what is no known module may reach every test.
    """
    newest, test_files = _records(engine).newest(), _test_files(engine)
    unchanged = {path for use in newest for path, mark in use.read.items() if mark != UNKNOWN}
    return known_modules(newest, test_files), test_files | unchanged


def affected(
    engine: Engine, units: Sequence[Unit], change: Change, forced: Collection[str] = ()
) -> Affected:
    rootdir = engine.setup.template.rootdir
    reaches = {}
    for unit, file in ((each, file) for each in units for file in each.files):
        path = next(engine.tree.names_of(os.path.join(rootdir, file), follows=False), "")
        reaches[file] = change.reach(file, path, scopes(engine, unit))
        if file in forced and not reaches[file].is_reached:
            reaches[file] = Reach(ChangeImpact.DOUBT, "its last run has failed, or was cut off")
    failed = LastRun(engine.project.state).before

    def rank(unit: Unit) -> tuple[bool, int]:
        return failed.keys().isdisjoint(unit.files), min(reaches[f].nearness for f in unit.files)

    chosen = sorted((u for u in units if any(reaches[f].is_reached for f in u.files)), key=rank)
    for unit in chosen:  # Files that share their workers run together.
        reason = next(reaches[file] for file in unit.files if reaches[file].is_reached)
        reaches.update({file: reason for file in unit.files if not reaches[file].is_reached})
    still = [file for file in reaches if file in failed and not reaches[file].is_reached]
    return Affected(chosen, reaches, still)


def _test_files(engine: Engine) -> set[str]:
    files = map(str, engine.discovered.suite.files)
    return {name for file in files for name in engine.tree.names_of(file, follows=False)}


def _why(found: Affected) -> str:
    reasons = {reach.reason for reach in found.reaches.values()}
    if len(reasons) == 1 and not found.left_out:
        return f": {reasons.pop()}"
    return "; `list --why` with the same options explains each"


def _records(engine: Engine) -> uses.Records:
    """Records exported with the durations serve where the history has no valid one."""
    exported: list[uses.Use] = []
    for path in filter(os.path.exists, engine.profile.durations_files()):
        content = read_object(path, "a durations file")
        if "schema" in content and "uses" in content:
            exported += uses.from_document(content["uses"], path)
    return uses.Records(engine.profile.history, engine.plan.job.name, exported)


def relevant_paths(engine: Engine, paths: Collection[str]) -> list[str]:
    """Leaves out the paths that are listed as harmless, and what the runner and tools write."""
    top, settings = engine.tree.top, engine.settings
    outputs = (engine.request.output.junitxml, settings.history, settings.test_times)
    own = {name for p in outputs if p for name in engine.tree.names_of(os.path.abspath(p))}
    parents = {path[:end] for path in paths for end, mark in enumerate(path) if mark == "/"}
    apart = tuple(f"{each}/" for each in parents if _holds_only_output(os.path.join(top, each)))
    return [
        path
        for path in paths
        if not (path in own or path.startswith(apart) or is_tool_file(path))
        and not matches_any(path, settings.harmless_changes)
    ]


def _holds_only_output(directory: str) -> bool:
    return is_report(directory) or is_environment(directory)
