"""Adds a run's outcomes and durations to the history."""

import sqlite3
import time
from collections.abc import Container, Iterator
from enum import Enum

from testrunner import events
from testrunner.history.database import History, storable
from testrunner.history.measured_durations import DurationRecorder
from testrunner.model.results import Outcome
from testrunner.model.verdicts import Verdict
from testrunner.support.disk.spool import Spool
from testrunner.support.source.working_tree import NO_CHANGES

RECENT = 50
_TIMES_KEPT = 12
_RUNS_KEPT = 1000
_TIME_WIDTH = 11
_CHANGED = "+"  # Follows the commit of a working tree that differs from it, or may.
_UPSERT = f"""
    INSERT INTO tests VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (job, id) DO UPDATE SET
        recent = substr(recent || excluded.recent, -{RECENT}),
        seconds = substr(seconds || excluded.seconds, -{_TIMES_KEPT * _TIME_WIDTH}),
        last_run = excluded.last_run,
        passed_at = coalesce(excluded.passed_at, passed_at),
        passed_revision = coalesce(excluded.passed_revision, passed_revision)
"""


class Mark(str, Enum):
    """How one run of a test went."""

    PASSED = "."
    FLAKY = "f"
    VICTIM = "v"  # Order-dependent or brittle.
    MACHINE = "m"
    FAILED = "X"


_MARKS = {
    Verdict.FLAKY: Mark.FLAKY,
    Verdict.ORDER_DEPENDENT: Mark.VICTIM,
    Verdict.BRITTLE: Mark.VICTIM,
}


class RunRecord:
    """Collects a live or a recorded run's events, to save them in the history."""

    def __init__(self) -> None:
        self._durations = DurationRecorder()
        self._passes = Spool()
        self._failures: dict[str, Mark] = {}
        self._standing: set[str] = set()
        self._culprits: list[tuple[str, str]] = []
        self._peaks: dict[str, int] = {}
        self._coverage: float | None = None
        self._count = 0

    def __call__(self, event: events.Event) -> None:
        self._durations(event)
        match event:
            case events.RunStarted():
                self._run = event
                self._when = event.began or time.time()
            case events.TestFinished(result=result) if result.outcome.is_failure:
                self._failures[result.id] = Mark.MACHINE if result.machine else Mark.FAILED
                self._standing.add(result.id)
                self._count += 1
            case events.TestFinished(result=result) if result.outcome is Outcome.PASSED:
                # The times have a fixed width, so that SQL can cut off the oldest.
                self._passes.add(
                    f"{min(result.duration, 999_999):{_TIME_WIDTH}.3f}", (0, result.id)
                )
                self._count += 1
            case events.TestJudged(id=test_id, diagnosis=diagnosis):
                if self._failures.get(test_id) is not Mark.MACHINE and diagnosis.verdict:
                    self._failures[test_id] = _MARKS.get(diagnosis.verdict, Mark.FAILED)
                if event.is_excused:
                    self._standing.discard(test_id)
                if diagnosis.verdict is Verdict.ORDER_DEPENDENT:
                    self._culprits += [(test_id, culprit) for culprit in diagnosis.culprits]
            case events.UnitFinished(file=file, peak_memory=peak) if peak:
                self._peaks[file] = max(peak, self._peaks.get(file, 0))
            case events.CoverageMeasured(percent):
                self._coverage = percent

    def save(
        self,
        history: History,
        has_passed: bool,
        emit: events.Consumer,
        timed: Container[str],
        tree: str = "",
    ) -> bool:
        """Save the run, and emit when each failure last passed. Return False if saved before.

        Durations are kept for the `timed` files, unless only some of their tests were selected.
        `tree` describes the working tree, where the run's start does not.
        """
        job = self._run.job.name
        commit = self._run.recipe.machine.get("commit", "")
        is_clean = not commit or (self._run.tree or tree) == NO_CHANGES
        revision = commit if is_clean else commit + _CHANGED
        with history.writing() as database:
            last_passes = list(self._last_passes(database, job, revision))
            row = (self._run.key or None, job, self._when, commit, has_passed, self._count)
            # A merged run has the keys of all its shards.
            known = (
                part
                for (key,) in database.execute("SELECT key FROM runs")
                for part in (key or "").split("+")
            )
            is_known = bool(self._run.key) and not set(self._run.key.split("+")).isdisjoint(known)
            if not is_known:
                query = "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
                added = database.execute(query, (*row, self._coverage))
                self._add(database, job, added.lastrowid or 0, revision)
        narrowed = set(self._run.narrowed_files)
        measured = self._durations.times().items()
        times = {file: own for file, own in measured if file in timed and file not in narrowed}
        if times and not is_known:
            history.add(job, times)
        for event in last_passes:
            emit(event)
        return not is_known

    def _last_passes(
        self, database: sqlite3.Connection, job: str, revision: str
    ) -> Iterator[events.LastPassed]:
        query = (
            "SELECT passed_revision, passed_at FROM tests WHERE job = ? AND id = ? AND passed_at"
        )
        for test_id in sorted(self._standing):
            for earlier, when in database.execute(query, (job, storable(test_id))):
                commit = earlier.removesuffix(_CHANGED)
                yield events.LastPassed(
                    test_id, commit, date_of(when), commit == earlier == revision
                )

    def _add(self, database: sqlite3.Connection, job: str, run: int, commit: str) -> None:
        database.executemany(
            _UPSERT,
            (
                (job, storable(test_id), Mark.PASSED.value, seconds, run, self._when, commit)
                for (_, test_id), seconds in self._passes.drain()
                if test_id not in self._failures
            ),
        )
        failures = self._failures.items()
        database.executemany(
            _UPSERT, [(job, storable(t), mark.value, "", run, None, None) for t, mark in failures]
        )
        culprits = [(run, *map(storable, pair)) for pair in self._culprits]
        database.executemany("INSERT INTO culprits VALUES (?, ?, ?)", culprits)
        # Some of a file's tests say little about the whole, so a peak sinks only by degrees.
        database.executemany(
            "INSERT INTO peaks VALUES (?, ?, ?) ON CONFLICT (job, file) "
            "DO UPDATE SET bytes = max(excluded.bytes, bytes * 9 / 10)",
            [(job, storable(file), peak) for file, peak in self._peaks.items()],
        )
        if run % 100 == 0:
            for table, column in (("runs", "id"), ("culprits", "run"), ("tests", "last_run")):
                database.execute(f"DELETE FROM {table} WHERE {column} <= ?", [run - _RUNS_KEPT])


def date_of(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(when))
