"""Whether a change is the tests' doing.

Libraries change their own globals all the time, and undoing that breaks them. So where state has
no clear owner, a change counts only if the tests' code names it, or made the new value.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable
from enum import IntEnum
from fnmatch import filter as matching
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from testrunner.source_text import read_source
from testrunner.state.code import reach

_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages"}
_TEST_DIRECTORIES = {"test", "tests"}
_RUNNER = os.path.dirname(os.path.dirname(__file__))

_DOTTED = r"[A-Za-z_][\w.]*"
_ASSIGNED = re.compile(
    rf"^[ \t]*(?:del +({_DOTTED})\.(\w+)$|({_DOTTED})\.(\w+) *(?:[-+*|]|//?)?=(?!=))", re.MULTILINE
)
_SET_BY_NAME = re.compile(rf"etattr\(\s*({_DOTTED}),\s*(?:[\"'](\w+))?")
_GLOBAL = re.compile(r"^[ \t]+global ([\w, ]+)", re.MULTILINE)
_MUTATED = re.compile(
    rf"^[ \t]*(?:del +)?({_DOTTED})(?:\[.*\] *[-+|]?=(?!=)|\[.*\]$"
    r"|\.(?:add|append|clear|discard|extend|insert|pop|remove|setdefault|update)\()",
    re.MULTILINE,
)


class Side(IntEnum):
    """Whose code a file is."""

    LIBRARY = 0
    PROJECT = 1
    TESTS = 2


def namespace_of(owner: object) -> dict[str, Any]:
    """Without waking a lazy module or a proxy."""
    try:
        found = object.__getattribute__(owner, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def file_of(module: object) -> str | None:
    file = namespace_of(module).get("__file__")
    return file if type(file) is str else None


class Evidence:
    def __init__(self, root: str, test_files: Iterable[str]) -> None:
        self._root = os.path.join(root, "")
        self._sides: dict[str | None, Side] = {None: Side.LIBRARY}
        self._sides.update(dict.fromkeys(test_files, Side.TESTS))
        self._unread: dict[Side, list[str]] = {Side.PROJECT: [], Side.TESTS: []}
        self._words: dict[Side, set[str]] = {Side.PROJECT: set(), Side.TESTS: set()}
        self._stored: set[str] = set()
        self._sharers: list[Callable[[], Iterable[object]]] = []
        self._shared: set[str] = set()

    def side_of(self, file: str | None) -> Side:
        if file not in self._sides:
            self._sides[file] = self._side_by_path(file or "")
        return self._sides[file]

    def may_own(self, file: str) -> bool:
        return file.startswith(self._root) or file in self._sides

    def add_file(self, file: str) -> list[tuple[str, str | None]]:
        """Returns what the tests' code in it writes to: a dotted name, and an attribute of that."""
        side = self.side_of(file)
        self._unread[side].append(file)
        if side is not Side.TESTS:
            return []
        source = read_source(file)
        writes = [(a or c, b or d) for a, b, c, d in _ASSIGNED.findall(source)]
        writes += _SET_BY_NAME.findall(source)
        self._stored.update(name for owner, name in writes if owner != "self")
        writes += [(name, None) for name in _MUTATED.findall(source)]
        return [pair for pair in dict.fromkeys(writes) if pair[0].partition(".")[0] != "self"]

    def released(self, file: str) -> set[str]:
        """The globals that a test in this file may drop, to see whether they are freed."""
        source = read_source(file) if self.side_of(file) is Side.TESTS else ""
        declared = _GLOBAL.findall(source) if "weakref" in source else ()
        return {name for names in declared for name in re.findall(r"\w+", names)}

    def add_sharers(self, functions: Callable[[], Iterable[object]]) -> None:
        self._sharers.append(functions)

    def is_shared(self, name: str) -> bool:
        """Whether a wider tear-down or a hook uses this name, and so must see its changes."""
        while self._sharers:
            for function in self._sharers.pop()():
                if self.is_own(function):
                    self._shared |= reach(function, self.is_own).names
        return name in self._shared

    def mentions(self, *words: str) -> bool:
        """Whether the tests' code has any of these. `*` stands for any text."""
        known = self._words_of(Side.TESTS)
        return any(matching(known, word) if "*" in word else word in known for word in words)

    def project_mentions(self, word: str) -> bool:
        return word in self._words_of(Side.PROJECT)

    def stores(self, attribute: str) -> bool:
        return attribute in self._stored

    def is_own(self, value: object) -> bool:
        return self.maker_of(value) is not Side.LIBRARY

    def maker_of(self, value: Any) -> Side:
        """Whose code defines the value, or its class."""
        kind = type(value)
        if kind is FunctionType:
            return self.side_of(value.__code__.co_filename)
        if kind in (MethodType, classmethod, staticmethod):
            return self.maker_of(value.__func__)
        if kind in (partial, property):
            return self.maker_of(value.func if kind is partial else value.fget)
        if kind is ModuleType:
            return self.side_of(file_of(value))
        module = getattr(value if issubclass(kind, type) else kind, "__module__", None)
        if module == "unittest.mock":
            return Side.TESTS
        return self.side_of(file_of(sys.modules.get(module)) if type(module) is str else None)

    def _words_of(self, side: Side) -> set[str]:
        while self._unread[side]:
            self._words[side].update(re.findall(r"\w+", read_source(self._unread[side].pop())))
        return self._words[side]

    def _side_by_path(self, file: str) -> Side:
        if not file.startswith(self._root) or file.startswith(_RUNNER + os.sep):
            return Side.LIBRARY
        *directories, name = file[len(self._root) :].split(os.sep)
        # A checkout of torch holds torch itself, and a project may hold its environment.
        if directories[:1] == ["torch"] or not _LIBRARY_DIRECTORIES.isdisjoint(directories):
            return Side.LIBRARY
        directories.append(os.path.basename(self._root[:-1]))
        is_tests = name == "conftest.py" or not _TEST_DIRECTORIES.isdisjoint(directories)
        return Side.TESTS if is_tests else Side.PROJECT
