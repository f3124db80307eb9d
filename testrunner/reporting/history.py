"""The history's database, and how long each class took in recent runs."""

import sqlite3
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.errors import UsageError
from testrunner.model import Outcome, class_of

SCHEMA = 1
NAME = "history.sqlite"
# In the place of a class: what a worker spends outside its tests.
OVERHEAD = "(start-up)"

_RUNS_KEPT = 5
_MOST_ROWS = 500_000
_WAIT_SECONDS = 30
# Tables may be added within a schema. `chronicle.py` fills all but the first.
_TABLES = (
    "TABLE samples (id INTEGER PRIMARY KEY, job TEXT, file TEXT, class TEXT, seconds REAL)",
    "INDEX by_class ON samples (job, file, class)",
    "TABLE peaks (job TEXT, file TEXT, bytes INTEGER, PRIMARY KEY (job, file))",
    "TABLE runs (id INTEGER PRIMARY KEY, key TEXT UNIQUE, job TEXT, time REAL, revision TEXT, "
    "passed INTEGER, tests INTEGER, coverage REAL)",
    # `recent` has a letter for each run, and `seconds` the time of each pass; the newest is last.
    "TABLE tests (job TEXT, id TEXT, recent TEXT, seconds TEXT, last_run INTEGER, "
    "passed_at REAL, passed_revision TEXT, PRIMARY KEY (job, id)) WITHOUT ROWID",
    "TABLE culprits (run INTEGER, victim TEXT, culprit TEXT)",
)

Times = dict[str, dict[str, float]]  # By file and by class.


class History:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, job: str, times: Mapping[str, Mapping[str, float]]) -> None:
        """One run, in one transaction."""
        rows = [(job, storable(f), storable(c), s) for f in times for c, s in times[f].items()]
        with self.writing() as database:
            database.executemany("INSERT INTO samples VALUES (NULL, ?, ?, ?, ?)", rows)
            database.executemany(
                "DELETE FROM samples WHERE id IN (SELECT id FROM samples WHERE job = ? "
                f"AND file = ? AND class = ? ORDER BY id DESC LIMIT -1 OFFSET {_RUNS_KEPT})",
                [row[:3] for row in rows],
            )
            database.execute(
                "DELETE FROM samples WHERE id <= "
                f"(SELECT id FROM samples ORDER BY id DESC LIMIT 1 OFFSET {_MOST_ROWS})"
            )

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            for definition in _TABLES:
                database.execute("CREATE {} IF NOT EXISTS {}".format(*definition.split(" ", 1)))
            database.execute(f"PRAGMA user_version = {SCHEMA}")
            yield database
            database.execute("COMMIT")

    def rows(self, table: str, query: str, *values: object) -> Iterator[Any]:
        """Nothing if the history lacks that table."""
        if self._path.exists():
            with self._open() as database:
                if database.execute(
                    "SELECT 1 FROM sqlite_master WHERE name = ?", [table]
                ).fetchone():
                    yield from database.execute(query, values)

    def peaks(self, job: str) -> dict[str, int]:
        return dict(self.rows("peaks", "SELECT file, bytes FROM peaks WHERE job = ?", job))

    def smoothed(self, job: str | None = None) -> dict[str, Times]:
        """By job. The median, so that one run on a busy machine changes nothing."""
        samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
        query = "SELECT job, file, class, seconds FROM samples WHERE job = coalesce(?, job)"
        for *key, seconds in self.rows("samples", query, job):
            samples[tuple(key)].append(seconds)
        jobs: dict[str, Times] = {}
        for (name, file, owner), values in sorted(samples.items()):
            seconds = round(statistics.median_low(values), 3)
            jobs.setdefault(name, {}).setdefault(file, {})[owner] = seconds
        return jobs

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(
                sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level=None)
            ) as database:
                if (schema := database.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA:
                    raise sqlite3.Error(f"schema {schema} is newer than this runner")
                yield database
        except sqlite3.Error as error:
            raise UsageError(f"{self._path}: this history cannot be used: {error}") from None


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


class Timekeeper:
    """A consumer that sums a run's tests by class."""

    def __init__(self) -> None:
        self._seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._in_tests: defaultdict[int, float] = defaultdict(float)
        self._overheads: dict[str, float] = {}
        self._ran: Counter[tuple[str, str]] = Counter()
        self._seen: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._sizes: dict[tuple[str, str], int] = {}
        self._spoilt: set[tuple[str, str]] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitCollected(unit, tests) | events.UnitLeft(unit, tests):
                self._seen[unit].update(map(class_of, tests))
            case events.TestFinished(unit, file, result):
                key = (file, class_of(result.id))
                self._seconds[key] += result.duration
                self._in_tests[unit] += result.duration
                self._ran[key] += 1
                if result.outcome in (Outcome.NOT_RUN, Outcome.CRASHED, Outcome.TIMEOUT):
                    self._spoilt.add(key)
            case events.UnitFinished(unit, file, seconds):
                sizes = self._seen.pop(unit, Counter()).items()
                self._sizes.update(((file, owner), size) for owner, size in sizes)
                # A check of the whole file reports no tests, and is no part of its usual time.
                is_check = unit not in self._in_tests and file in self._overheads
                if event.complete and not event.error and not is_check:
                    self._overheads[file] = max(0.0, seconds - self._in_tests.pop(unit, 0.0))

    def times(self) -> Times:
        """A class of which only some slices ran here is scaled up."""
        times = {file: {OVERHEAD: seconds} for file, seconds in self._overheads.items()}
        for key, seconds in self._seconds.items():
            if key not in self._spoilt:
                scale = max(1.0, self._sizes.get(key, 0) / self._ran[key])
                times.setdefault(key[0], {})[key[1]] = seconds * scale
        return times
