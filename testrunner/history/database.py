"""The history's database, and how long each class took in recent runs."""

import sqlite3
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from testrunner.errors import blaming
from testrunner.support.disk.files import make_ignored_directory

SCHEMA = 1

_RUNS_KEPT = 5
_MOST_ROWS = 500_000
_WAIT_SECONDS = 30
# Tables may be added within a schema. `record.py` fills all but the first.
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
    "TABLE uses (job TEXT, file TEXT, scope TEXT, record BLOB, time REAL)",  # See `uses.py`.
    "INDEX by_file ON uses (job, file, scope)",
    # Slow modules that a file's last worker imported, with spaces between them.
    "TABLE imports (job TEXT, file TEXT, modules TEXT, PRIMARY KEY (job, file))",
)

Times = dict[str, dict[str, float]]  # By file and by class.


class History:
    def __init__(self, stated: str | None, state: Path) -> None:
        """The database lies in the `state` directory, unless a path is `stated`."""
        self._path = Path(stated) if stated else state / "history.sqlite"
        self._is_stated = bool(stated)

    def add(self, job: str, times: Mapping[str, Mapping[str, float]]) -> None:
        """Add the class times of one run, in one transaction."""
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
        """Open a write transaction, in which all tables exist."""
        if not self._is_stated:
            make_ignored_directory(self._path.parent)
        with self._open() as database:
            database.execute("BEGIN IMMEDIATE")
            for definition in _TABLES:
                database.execute("CREATE {} IF NOT EXISTS {}".format(*definition.split(" ", 1)))
            database.execute(f"PRAGMA user_version = {SCHEMA}")
            yield database
            database.execute("COMMIT")

    def rows(self, table: str, query: str, *values: object) -> Iterator[Any]:
        """Yield the query's rows, or nothing if the history lacks `table`."""
        if not self._path.exists():
            return
        with self._open() as database:
            found = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table])
            if found.fetchone():
                yield from database.execute(query, values)

    def peaks(self, job: str) -> dict[str, int]:
        return dict(self.rows("peaks", "SELECT file, bytes FROM peaks WHERE job = ?", job))

    def imports(self, job: str) -> dict[str, tuple[str, ...]]:
        rows = self.rows("imports", "SELECT file, modules FROM imports WHERE job = ?", job)
        return {file: tuple(modules.split()) for file, modules in rows}

    def note_imports(self, job: str, imports: Mapping[str, Sequence[str]]) -> None:
        rows = [(job, storable(file), " ".join(modules)) for file, modules in imports.items()]
        if rows:
            with self.writing() as database:
                database.executemany("INSERT OR REPLACE INTO imports VALUES (?, ?, ?)", rows)

    def smoothed(self, job: str | None = None) -> dict[str, Times]:
        """Return the median times by job, so that one run on a busy machine changes nothing."""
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
        with (
            blaming(f"{self._path}: this history cannot be used", sqlite3.Error),
            closing(
                sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level=None)
            ) as database,
        ):
            # One statement reads both, since another runner may be making the tables just now.
            query = (
                "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
            )
            schema, tables = database.execute(query).fetchone()
            if schema > SCHEMA:
                raise sqlite3.Error(f"schema {schema} is newer than this runner")
            if not schema and tables:
                raise sqlite3.Error("it is another program's database")
            yield database


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
