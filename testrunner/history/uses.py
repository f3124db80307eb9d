"""The project's modules that each test file imports, in the history and in documents."""

import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from itertools import islice
from typing import Any

from testrunner.errors import UsageError
from testrunner.history.database import History, storable
from testrunner.support.codec import MISMATCHES, from_data, from_json, to_json
from testrunner.support.disk.fingerprints import UNKNOWN
from testrunner.support.records import frozen

# Schema 1 also has data files in `read`, and further fields that are not needed.
SCHEMA = 2

_KEPT = 4  # Records for each file and scope, so that one still holds after an edit is undone.


@frozen
class Use:
    """What one test file used in one run. Paths are relative to the top of the repository."""

    file: str
    job: str
    scope: str  # Stands for the arguments that chose its tests.
    read: dict[str, str] = field(default_factory=dict)  # Modules, with their fingerprints.
    # The names in the directories that hold those modules.
    directories: dict[str, str] = field(default_factory=dict)
    starts_programs: bool = False

    def joined(self, other: "Use") -> "Use":
        """Return this record joined with that of another part of the file."""

        def agreed(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
            return {
                path: value if ours.get(path, value) == value else UNKNOWN
                for path, value in {**ours, **theirs}.items()
            }

        return replace(
            self,
            read=agreed(self.read, other.read),
            directories=agreed(self.directories, other.directories),
            starts_programs=self.starts_programs or other.starts_programs,
        )


def save(history: History, uses: Iterable[Use]) -> None:
    rows = [(u.job, storable(u.file), u.scope, zlib.compress(to_json(u).encode(), 1)) for u in uses]
    if not rows:
        return
    same = "job = ?1 AND file = ?2 AND scope = ?3"
    with history.writing() as database:
        database.executemany(f"DELETE FROM uses WHERE {same} AND record = ?4", rows)
        database.executemany(f"INSERT INTO uses VALUES (?, ?, ?, ?, {time.time()})", rows)
        for where, most, keys in ((same, _KEPT, 3), ("job = ?1 AND file = ?2", 4 * _KEPT, 2)):
            database.executemany(
                f"DELETE FROM uses WHERE rowid IN (SELECT rowid FROM uses WHERE {where} "
                f"ORDER BY time DESC LIMIT -1 OFFSET {most})",
                [row[:keys] for row in rows],
            )


class Records:
    """The `Use` records of one job, the newest first. Each is unpacked only when it is needed."""

    def __init__(self, history: History, job: str, more: Iterable[Use] = ()) -> None:
        self._files: dict[str, list[tuple[str, bytes | Use, float]]] = {}
        self.oldest: float | None = None  # When the history's oldest record was saved.
        query = "SELECT file, scope, record, time FROM uses WHERE job = ? ORDER BY time DESC"
        for file, scope, record, saved in history.rows("uses", query, job):
            self._files.setdefault(file, []).append((scope, record, saved))
            self.oldest = saved
        for use in (use for use in more if use.job == job):
            self._files.setdefault(storable(use.file), []).append((use.scope, use, 0.0))

    def newest(self) -> list[Use]:
        return [use for file in self._files for use, _ in islice(self.of(file), 1)]

    def all(self) -> list[Use]:
        return [use for file in self._files for use, _ in self.of(file)]

    def of(self, file: str, scopes: Sequence[str] = ()) -> Iterator[tuple[Use, float]]:
        """Yield the file's records, each with when it was saved.

        For another machine's record that is 0, since it knows of nothing that was touched here.
        """
        records = self._files.get(storable(file), [])
        for index, (scope, record, saved) in enumerate(records):
            if scopes and scope not in scopes:
                continue
            use = record if isinstance(record, Use) else _unpack(record)
            if use:
                records[index] = (scope, use, saved)
                yield use, saved


def newest(history: History, job: str | None) -> list[Use]:
    query = (
        "SELECT record, max(time) FROM uses WHERE job = coalesce(?, job) GROUP BY job, file, scope"
    )
    uses = (_unpack(row[0]) for row in history.rows("uses", query, job))
    return [use for use in uses if use]


def _unpack(record: bytes) -> Use | None:
    """A damaged record counts as none, so its file runs."""
    with suppress(zlib.error, *MISMATCHES):
        return from_json(Use, zlib.decompress(record))
    return None


def document(uses: Iterable[Use]) -> dict[str, Any]:
    """Most files read the same modules, so each path and fingerprint is written once."""
    numbers: dict[tuple[str, str], int] = {}

    def numbered(paths: Mapping[str, str]) -> str:
        return " ".join(str(numbers.setdefault(pair, len(numbers))) for pair in paths.items())

    files = [
        {**vars(use), "read": numbered(use.read), "directories": numbered(use.directories)}
        for use in uses
    ]
    return {"schema": SCHEMA, "paths": list(numbers), "files": files}


def from_document(content: Any, place: str) -> list[Use]:
    try:
        if content["schema"] not in (1, SCHEMA):
            raise ValueError(f"schema {content['schema']!r}, but this runner reads up to {SCHEMA}")
        pairs = content["paths"]

        def spelled_out(file: Any) -> dict[str, Any]:
            keys = ("read", "directories")
            return {**file, **{k: dict(pairs[int(n)] for n in file[k].split()) for k in keys}}

        return [from_data(Use, spelled_out(file)) for file in content["files"]]
    except (*MISMATCHES, IndexError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UsageError(f"{place}: the record of what tests use is damaged: {cause}") from None
