"""Gathers what a run's workers have imported into one record for each test file."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.history import uses
from testrunner.history.import_graph import ImportGraph, names_in
from testrunner.history.uses import Use
from testrunner.model.results import Outcome
from testrunner.model.units import WHOLE, Unit
from testrunner.protocol.places import Note
from testrunner.reporting import layout
from testrunner.support.disk.files import write_json
from testrunner.support.disk.fingerprints import Fingerprints
from testrunner.support.source.source_text import read_source

Notes = defaultdict[Note, set[str]]

_CHOOSING = ("PYTEST_ADDOPTS", "PYTORCH_TEST")  # These variables decide which tests run.


def scopes(engine: Engine, unit: Unit) -> tuple[str, str]:
    """Returns digests of what selects the unit's tests, with and without `-k` and ids.

    A run without those would use all that this one does.
    """
    request, settings = engine.request, engine.settings
    job = engine.plan.job
    environment = engine.pool.launcher.interpreter.environment
    variables = sorted(pair for pair in environment.items() if pair[0].startswith(_CHOOSING))
    arguments = (
        settings.pytest_args,
        engine.discovered.pytest_args,
        sorted(request.upstream.switches),
    )
    whole = (job.frequencies, job.hardware, job.device_count, settings.env, variables, arguments)
    narrowing = (
        request.selection.keyword,
        unit.select,
        unit.launch.keyword,
        request.selection.only_expected_failures,
    )
    exact = (*whole, *narrowing) if any(narrowing) else whole
    first, second = (sha256(ascii(each).encode()).hexdigest()[:12] for each in (exact, whole))
    return first, second


def _read_notes(files: Iterable[str]) -> Notes:
    """A note that has no text of its own gets the name of its file."""
    found: Notes = defaultdict(set)
    for file in files:
        with suppress(OSError):
            for entry in filter(None, os.fsdecode(Path(file).read_bytes()).split("\0")[:-1]):
                found[Note(entry[0])].add(entry[1:] or file)
    return found


def sessions_notes(engine: Engine) -> Notes:
    return _read_notes(map(engine.setup.uses_of, engine.sessions.logs if engine.sessions else ()))


def modules_in(engine: Engine, notes: Notes, kind: Note = Note.MODULE) -> set[str]:
    """Returns the noted modules, by their paths from the top of the repository."""
    return {path for given in notes[kind] for path in engine.tree.used_as(given)}


def _has_programs(notes: Notes) -> bool:
    return bool(notes[Note.PROGRAM] or notes[Note.ENDED_PROGRAM])


class UseLog:
    """Follows the run's events, to save a record for each file that has run to its end."""

    def __init__(self, engine: Engine, units: Iterable[Unit]) -> None:
        self._engine = engine
        self._units: defaultdict[str, list[Unit]] = defaultdict(list)
        for unit in units:
            for file in unit.files:
                self._units[file].append(unit)
        self._started: dict[int, events.UnitStarted] = {}
        self._notes: defaultdict[str, list[str]] = defaultdict(list)  # The keys are test files.
        self._open = {file: len(own) for file, own in self._units.items()}
        self._cut_short: set[str] = set()
        # These notes are of workers whose imports later files have found.
        self._kept: list[str] = []

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit, file, log=log):
                self._started[unit] = event
                for each in event.files or [file]:
                    self._notes[each].append(self._engine.setup.uses_of(log))
                    if event.is_joining:
                        self._open[each] += 1
            case events.TestFinished(file=file, result=result):
                if result.outcome is Outcome.NOT_RUN or result.ending:
                    self._cut_short.add(file)
            case events.UnitFinished(unit, file):
                started = self._started.pop(unit, None)
                if started and event.is_kept:
                    self._kept.append(self._engine.setup.uses_of(started.log))
                files = started.files if started and started.files else self._open.keys() & {file}
                for each in files:
                    self._open[each] += event.follow_ups - 1
                    if not (started and event.complete) or event.ending:
                        self._cut_short.add(each)

    @property
    def unfinished(self) -> set[str]:
        return {file for file, count in self._open.items() if count > 0} | self._cut_short

    def read_ahead(self) -> None:
        """Most of the work of `save` is to find the imports in the sources, which is cached."""
        engine = self._engine
        at_start = sessions_notes(engine)
        for path in modules_in(engine, at_start, Note.LOADED) | modules_in(engine, at_start):
            if path.endswith(".py"):
                names_in(path, read_source(os.path.join(engine.tree.top, path)))

    def save(self, report_dir: Path) -> None:
        """The records of a shard go into its report too, for `merge` to join."""
        found = list(self._records())
        whole = (use for use in found if all(u.part == WHOLE for u in self._units[use.file]))
        is_sharded = self._engine.shard[1] > 1 or self._engine.request.sharding.plan
        history = self._engine.profile.history
        uses.save(history, whole if is_sharded else found)
        if is_sharded:
            write_json(str(report_dir / layout.USES), uses.document(found))

    def _records(self) -> Iterator[Use]:
        engine, unfinished = self._engine, self.unfinished
        marks = Fingerprints(engine.tree.top, since=engine.setup.template.tracing.began)
        at_start = sessions_notes(engine)
        kept = _read_notes(self._kept)
        has_programs_at_start = _has_programs(at_start) or _has_programs(kept)
        shared = modules_in(engine, at_start, Note.LOADED) | modules_in(engine, kept)
        graph = ImportGraph(shared, lambda path: read_source(os.path.join(engine.tree.top, path)))
        for file, units in self._units.items():
            is_picked = any(unit.tests is not None for unit in units)
            if file in unfinished or is_picked:
                continue
            notes = _read_notes(self._notes[file])
            if not notes[Note.END].issuperset(self._notes[file]):
                continue
            launch = units[0].launch
            has_programs = _has_programs(notes) or has_programs_at_start
            notes[Note.MODULE] |= at_start[Note.MODULE]
            # It is no module if it is a script or a text, or if its import has failed.
            notes[Note.MODULE].add(
                launch.other_root_path or os.path.join(engine.setup.template.rootdir, file)
            )
            used = graph.reached_from(modules_in(engine, notes))
            read = sorted(path for path in used if not marks.is_directory(path))
            places = sorted({"", *map(posixpath.dirname, read)})
            yield Use(
                file=file,
                job=engine.plan.job.name,
                scope=scopes(engine, units[0])[0],
                read={path: marks[path] for path in read},
                directories={path: marks.names_in(path) for path in places},
                starts_programs=bool(has_programs or launch.steps or launch.handler),
            )
