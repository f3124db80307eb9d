"""Which entry of a list of expected failures holds for a test. Workers and reports both ask."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum

from testrunner.ids import TestId
from testrunner.support.records import frozen
from testrunner.support.wording import matches


class Action(str, Enum):
    """What to do with a listed test. Within one layer, a later member beats an earlier one."""

    RUN = "run"  # Run the test as if no earlier layer listed it.
    XFAIL = "xfail"
    SKIP = "skip"


class Match(str, Enum):
    """How an entry's text is compared with what follows the file in a test's id."""

    TEST = "test"
    PATTERN = "pattern"
    CONTAINS = "contains"
    IMPORT = "import"  # The entry has no text, and is about the file's import.


_RANKS = {action: rank for rank, action in enumerate(Action)}


@frozen
class Entry:
    file: str  # `*` stands for any text.
    match: Match
    text: str = ""
    action: Action = Action.XFAIL
    reason: str = ""
    link: str = ""
    layer: int = 0

    @property
    def note(self) -> str:
        return " ".join(part for part in (self.reason, self.link) if part)

    def __str__(self) -> str:
        if self.match is Match.IMPORT:
            return f"the import of {self.file}"
        if self.match is Match.CONTAINS:
            return f"{self.file}::*{self.text}*"
        return f"{self.file}::{self.text}"


class Expectations:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = tuple(entries)
        self._by_key: dict[str, list[Entry]] = defaultdict(list)
        for entry in self.entries:
            self._by_key[entry.file].append(entry)
        self._wild = [key for key in self._by_key if "*" in key]
        self._files: dict[str, _OfFile] = {}

    def __bool__(self) -> bool:
        return bool(self.entries)

    def matching(self, test_id: str) -> list[Entry]:
        file, name = TestId.parse(test_id)
        return self._of_file(file).matching(name) if self.entries else []

    def of_test(self, test_id: str) -> Entry | None:
        return decisive(self.matching(test_id))

    def of_import(self, file: str) -> Entry | None:
        return decisive(self.imports_of(file))

    def imports_of(self, file: str) -> list[Entry]:
        return self._of_file(file).imports

    def names(self, file: str) -> bool:
        """Whether any of the file's tests can be listed."""
        return any(entry.action is not Action.RUN for entry in self._of_file(file).entries)

    def _of_file(self, file: str) -> "_OfFile":
        if file not in self._files:
            keys = dict.fromkeys([file, *(key for key in self._wild if matches(file, key))])
            self._files[file] = _OfFile([e for key in keys for e in self._by_key.get(key, ())])
        return self._files[file]


class _OfFile:
    """The entries that apply to one file, indexed by how they match."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.imports = [entry for entry in entries if entry.match is Match.IMPORT]
        self._parts = [entry for entry in entries if entry.match is Match.CONTAINS]
        self._patterns = [entry for entry in entries if entry.match is Match.PATTERN]
        self._exact: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.match is Match.TEST:
                self._exact[entry.text].append(entry)

    def matching(self, name: str) -> list[Entry]:
        return [
            *self._exact.get(name, ()),
            *(entry for entry in self._parts if entry.text in name),
            *(entry for entry in self._patterns if matches(name, entry.text)),
        ]


def decisive(entries: Iterable[Entry]) -> Entry | None:
    """Return the winner among the entries that match one test, or None if it runs as usual."""
    entry = max(entries, key=lambda each: (each.layer, _RANKS[each.action]), default=None)
    return None if entry is None or entry.action is Action.RUN else entry
