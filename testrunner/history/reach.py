"""Which test files a change can reach. A file is left out only if a record vouches for it."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cache

from testrunner.history.import_graph import importers
from testrunner.history.uses import Records, Use
from testrunner.support.disk.fingerprints import Fingerprints
from testrunner.support.records import frozen
from testrunner.support.source.source_text import read_source
from testrunner.support.wording import counted

# With these, code can use a module without importing it. They only ever make a file run.
_LOADS_BY_PATH = re.compile(r"\brunpy\b|spec_from_file_location|SourceFileLoader")
_NAMES_SOURCE_FILES = re.compile(r"""\.py["']""")


class ChangeImpact(IntEnum):
    """How likely a change is to make a file fail."""

    ITSELF = 0
    NAMESAKE = 1  # The names match, as `test_norm.py` and `norm.py` do.
    USER = 2  # The file imports a changed module.
    DOUBT = 3  # No record rules the change out.
    NONE = 4


@frozen
class Reach:
    nearness: ChangeImpact
    reason: str

    @property
    def is_reached(self) -> bool:
        return self.nearness is not ChangeImpact.NONE


def known_modules(records: Iterable[Use], test_files: Collection[str]) -> set[str]:
    """The files that reach a test only by being imported. pytest itself looks for a conftest."""
    imported = {path for use in records for path in use.read}
    sources = (path for path in (*imported, *test_files) if path.endswith(".py"))
    return {path for path in sources if posixpath.basename(path) != "conftest.py"}


class Change:
    def __init__(
        self,
        paths: Iterable[str],
        top: str,
        test_files: Collection[str],
        records: Records,
        touched: Mapping[str, float],
    ) -> None:
        """`touched` are further files with the times of their last change, in Unix seconds.

        Each of those counts as changed for the records that are older.
        """
        self.paths = sorted(paths)
        self._touched = touched
        self._now = Fingerprints(top)
        self._test_files = test_files
        self._records = records
        self._source = cache(lambda path: read_source(os.path.join(top, path)))
        self._loads_by_path = cache(lambda path: bool(_LOADS_BY_PATH.search(self._source(path))))
        newest = records.newest()
        modules = known_modules(newest, test_files)
        if any(path.endswith(".py") and path not in modules for path in self.paths):
            # A module whose import has failed is in no new record.
            modules = known_modules(records.all(), test_files)
        code = modules.union(p for use in newest for p in use.read if p.endswith(".py"))
        self._importers = cache(lambda changed: importers(changed, code, self._source))
        self._non_module = next((path for path in self.paths if path not in modules), None)
        others = [(when, path) for path, when in touched.items() if path not in modules]
        self._last_touched = max(others, default=None)

    def reach(self, file: str, path: str, scopes: Sequence[str]) -> Reach:
        """Say how the change reaches a test file. Any record that still holds can vouch for it."""
        if path in self.paths:
            return Reach(ChangeImpact.ITSELF, "it has changed")
        first = None
        for use, saved in self._records.of(file, scopes):
            found = self._by_import(path, use)
            if not found and (doubt := self._doubt(path, use, saved)):
                found = Reach(ChangeImpact.DOUBT, doubt)
            if not found:
                used = counted(len(use.read), "module")
                return Reach(
                    ChangeImpact.NONE, f"it imports {used} of the project, and none has changed"
                )
            first = first or found
        return first or Reach(ChangeImpact.DOUBT, "it has no record of a whole run")

    def _by_import(self, path: str, use: Use) -> Reach | None:
        hits = [changed for changed in self.paths if changed in use.read]
        for hit in hits:
            if _stem(hit).strip("_") in _stem(path):
                return Reach(ChangeImpact.NAMESAKE, f"it imports {hit}")
        return Reach(ChangeImpact.USER, f"it imports {hits[0]}") if hits else None

    def _doubt(self, path: str, use: Use, saved: float) -> str | None:
        if self._non_module:
            return f"{self._non_module} has changed, and any test may use it"
        if self._last_touched and self._last_touched[0] > saved:
            return (
                f"{self._last_touched[1]} has changed since the last run, and any test may use it"
            )
        # The file may import other modules by now, which this record cannot know.
        for module, fingerprint in use.read.items():
            if self._now[module] != fingerprint:
                return f"{module} is not as it was in its last run"
        touched = (each for each, when in self._touched.items() if when > saved)
        for changed in (*self.paths, *touched):
            if use.starts_programs:
                return f"it starts programs, which may use {changed}"
            if doubt := self._loads_unseen(path, use, changed) or self._is_new_beside(changed, use):
                return doubt
        return None

    def _loads_unseen(self, path: str, use: Use, changed: str) -> str | None:
        if _NAMES_SOURCE_FILES.search(self._source(path)):
            return f"it names Python files, and so may read {changed}"
        for module in (module for module in use.read if module.endswith(".py")):
            if module in self._importers(changed):
                return f"{module} may import {changed}"
            # Only a test's own code is likely to load another test file.
            if (module == path or changed not in self._test_files) and self._loads_by_path(module):
                return f"{module} loads modules by path, and so may use {changed}"
        return None

    def _is_new_beside(self, path: str, use: Use) -> str | None:
        """A module that comes or goes can shadow another, or be looked for."""
        if path in self._test_files:
            return None
        directory, name = posixpath.split(path)
        while directory and directory not in use.directories:
            directory, name = posixpath.split(directory)
        listings = (use.directories.get(directory, ""), self._now.names_in(directory))
        was_there, is_there = (f"/{name}/" in names for names in listings)
        if was_there == is_there:
            return None
        return f"{path} has {'come' if is_there else 'gone'} since its last run"


def _stem(path: str) -> str:
    directory, name = posixpath.split(path)
    return posixpath.basename(directory) if name == "__init__.py" else name.partition(".")[0]
