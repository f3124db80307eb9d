"""How long each class took in this checkout's recent runs."""

import sqlite3
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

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

Times = dict[str, dict[str, float]]  # By file and by class.


class History:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, job: str, times: Mapping[str, Mapping[str, float]]) -> None:
        """One run, in one transaction."""
        rows = [(job, _storable(f), _storable(c), s) for f in times for c, s in times[f].items()]
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            database.execute(
                "CREATE TABLE IF NOT EXISTS samples "
                "(id INTEGER PRIMARY KEY, job TEXT, file TEXT, class TEXT, seconds REAL)"
            )
            database.execute("CREATE INDEX IF NOT EXISTS by_class ON samples (job, file, class)")
            database.execute(f"PRAGMA user_version = {SCHEMA}")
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
            database.execute("COMMIT")

    def smoothed(self, job: str | None = None) -> dict[str, Times]:
        """By job. The median, so that one run on a busy machine changes nothing."""
        if not self._path.exists():
            return {}
        samples: defaultdict[tuple[str, str, str], list[float]] = defaultdict(list)
        with self._open() as database:
            if database.execute("PRAGMA user_version").fetchone()[0]:
                query = "SELECT job, file, class, seconds FROM samples WHERE ?1 IS NULL OR job = ?1"
                for *key, seconds in database.execute(query, [job]):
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


def _storable(text: str) -> str:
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
                if event.complete and not event.error:
                    self._overheads[file] = max(0.0, seconds - self._in_tests.pop(unit, 0.0))

    def times(self) -> Times:
        """A class of which only some slices ran here is scaled up."""
        times = {file: {OVERHEAD: seconds} for file, seconds in self._overheads.items()}
        for key, seconds in self._seconds.items():
            if key not in self._spoilt:
                scale = max(1.0, self._sizes.get(key, 0) / self._ran[key])
                times.setdefault(key[0], {})[key[1]] = seconds * scale
        return times
