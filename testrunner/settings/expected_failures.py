"""The file that lists expected failures. An update keeps all in it that it does not know."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from testrunner.errors import UsageError, blaming
from testrunner.expectations import Action, Entry, Expectations, Match
from testrunner.support.disk.baseline import check_list
from testrunner.support.disk.files import read_object, replacing
from testrunner.support.records import frozen
from testrunner.support.wording import matches, suggestion, unknown

# The plain schema has only the names of tests. A file stays in it for as long as that is enough.
PLAIN_SCHEMA = 1
SCHEMA = 2

_TABLE = "expected_failures"
_SYSTEMS = {"linux": "linux", "windows": "win32", "macos": "darwin"}
_ENTRY_KEYS = (*(match.value for match in Match), "action", "reason", "link")
_LAYER_KEYS = ("chip", "system", _TABLE)
_LIKELY_A_TYPO = 0.8

_Table = dict[str, list[Any]]


@frozen
class Machine:
    chip: str  # The name that its driver gives.
    system: str  # A value of `sys.platform`.


class ExpectedFailures:
    """The entries of the layers that hold on one machine."""

    def __init__(self, path: str | None, machine: Machine, is_updated: bool) -> None:
        self.path = path or ""
        self.machine = machine
        check_list(path, is_updated, "expected-failures")
        self._may_be_new = is_updated
        self.read()

    def read(self) -> None:
        self._is_new = not self.path or (self._may_be_new and not os.path.exists(self.path))
        self._document: dict[str, Any] = {"schema": PLAIN_SCHEMA, _TABLE: {}}
        if not self._is_new:
            self._document = read_object(self.path, "a list of expected failures", is_edited=True)
        self._tables: list[_Table] = []
        self.expectations = Expectations(list(self._of_layers()))

    @property
    def last_layer(self) -> int:
        """An update changes this one alone, since the others hold on other machines too."""
        return len(self._tables) - 1

    def update(self, added: Iterable[Entry], dropped: Collection[Entry]) -> None:
        """An added entry takes over the notes of one that is dropped for the same test."""
        table = self._tables[-1]
        notes = {}
        added = sorted(added, key=str)
        if not (added or dropped or self._is_new):
            return
        for file in list(table):
            pairs = [(self._entry(file, item, self.last_layer, ""), item) for item in table[file]]
            notes.update({str(e): item for e, item in pairs if e in dropped and type(item) is dict})
            table[file] = [item for entry, item in pairs if entry not in dropped]
            if pairs and not table[file]:
                del table[file]
        has_reasons = self._document["schema"] == SCHEMA
        for entry in added:
            item = _written(entry, notes.get(str(entry), {}), has_reasons)
            table.setdefault(entry.file, []).append(item)
            if not isinstance(item, str):
                self._document["schema"] = SCHEMA
        with blaming(f"cannot write {self.path}", OSError), replacing(Path(self.path)) as text:
            text.write(_formatted(self._document) + "\n")

    def _of_layers(self) -> Iterator[Entry]:
        schema = self._document.get("schema")
        if type(schema) is int and schema > SCHEMA:
            self._fail("", f"schema {schema} is newer than this runner, which reads {SCHEMA}")
        if schema not in (PLAIN_SCHEMA, SCHEMA) or _TABLE not in self._document:
            self._fail("", f'it needs "schema": {SCHEMA} and an object "{_TABLE}"')
        layers = self._document.get("layers", [])
        if schema == PLAIN_SCHEMA and layers:
            self._fail("", f'layers need "schema": {SCHEMA}')
        if not isinstance(layers, list) or not all(isinstance(each, dict) for each in layers):
            self._fail("", '"layers" must be a list of objects')
        for number, layer in enumerate([self._document, *layers]):
            place = f"layer {number}: " if number else ""
            if number:
                self._check_layer(layer, place)
            table = layer.setdefault(_TABLE, {})
            entries = list(self._entries(table, place))
            if not number or self._holds(layer):
                self._tables.append(table)
                yield from entries

    def _check_layer(self, layer: dict[str, Any], place: str) -> None:
        self._check_keys(layer, _LAYER_KEYS, place)
        if not (layer.get("chip") or layer.get("system")):
            self._fail(place, 'it needs a "chip" or a "system"')
        if layer.get("system", "linux").lower() not in _SYSTEMS:
            self._fail(place, unknown("system", layer["system"], _SYSTEMS))

    def _holds(self, layer: dict[str, Any]) -> bool:
        system = _SYSTEMS.get(layer.get("system", "").lower(), self.machine.system)
        chip = f"*{layer.get('chip', '').lower()}*"
        return system == self.machine.system and matches(self.machine.chip.lower(), chip)

    def _entries(self, table: object, place: str) -> Iterator[Entry]:
        if not isinstance(table, dict):
            self._fail(place, f'"{_TABLE}" must be an object, with a list for each file')
        for file, items in table.items():
            if not isinstance(items, list):
                self._fail(place, f"the entries for {file!r} must be a list")
            for number, item in enumerate(items, 1):
                where = f"{place}entry {number} for {file!r}: "
                yield self._entry(file, item, len(self._tables), where)

    def _entry(self, file: str, item: object, layer: int, place: str) -> Entry:
        file = file.replace("\\", "/").removeprefix("./")
        if isinstance(item, str):
            return Entry(file, Match.TEST, item, layer=layer)
        if not isinstance(item, dict):
            self._fail(place, "it must be the name of a test, or an object")
        if self._document["schema"] == PLAIN_SCHEMA:
            self._fail(place, f'anything but the name of a test needs "schema": {SCHEMA}')
        self._check_keys(item, _ENTRY_KEYS, place)
        kinds = [match for match in Match if match.value in item]
        if len(kinds) != 1 or not item[kinds[0].value] or item.get("import", True) is not True:
            self._fail(place, 'it needs just one of "test", "pattern", "contains", "import": true')
        actions = [action.value for action in Action]
        if (action := item.get("action", Action.XFAIL.value).lower()) not in actions:
            self._fail(place, unknown("action", item["action"], actions))
        text = "" if kinds[0] is Match.IMPORT else item[kinds[0].value]
        notes = (item.get("reason", ""), item.get("link", ""))
        return Entry(file, kinds[0], text, Action(action), *notes, layer)

    def _check_keys(self, item: dict[str, Any], known: tuple[str, ...], place: str) -> None:
        """Refuses likely typos and wrong types. Any other unknown key is the user's own note."""
        for key, value in item.items():
            if key not in known and (hint := suggestion(key, known, _LIKELY_A_TYPO)):
                self._fail(place, f"unknown key {key!r}{hint}")
            if key in known and key not in (_TABLE, "import") and not isinstance(value, str):
                self._fail(place, f"{key!r} must be a string")

    def _fail(self, place: str, cause: str) -> NoReturn:
        raise UsageError(f"{self.path}: {place}{cause}")


def _written(entry: Entry, notes: dict[str, Any], has_reasons: bool) -> object:
    item = {entry.match.value: entry.text or True}
    if has_reasons and entry.reason:
        item["reason"] = entry.reason
    item.update({key: value for key, value in notes.items() if key != "action"})
    if entry.action is not Action.XFAIL:
        item["action"] = entry.action.value
    return entry.text if item.keys() == {Match.TEST.value} else item


def _formatted(value: object, indent: str = "", is_entry: bool = False) -> str:
    """Writes JSON with one line for each entry, so that a change reads well in a diff."""
    inner = f"{indent} "
    if isinstance(value, dict) and value and not is_entry:
        lines = [f"{_formatted(key)}: {_formatted(item, inner)}" for key, item in value.items()]
    elif isinstance(value, list) and value:
        lines = [_formatted(x, inner, not (isinstance(x, dict) and _TABLE in x)) for x in value]
    else:
        return json.dumps(value, ensure_ascii=False)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closing}"
