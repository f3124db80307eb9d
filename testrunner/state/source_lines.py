"""Looks in the source for the line that has made a change, since no tracer may watch a test.

What it finds only groups and words the reports. It decides no outcome, and restores nothing.
"""

import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from inspect import unwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

from testrunner.state.changes import Hints
from testrunner.state.owners import Owners, Side, namespace_of
from testrunner.support.records import frozen

_MOST_FUNCTIONS = 300  # So many are followed from one function of the tests.
_CALLED_UNNAMED = ("__init__", "__call__", "__enter__")
# Such a line undoes its change itself.
_TIDY = re.compile(
    r"\s*(?:with |async with |@|#|def .*[:(]$)|.*(?:monkeypatch\.|Cleanup\(|addfinalizer\()"
)
_CHANGING = (
    r"\b(?:{words})\b(?:\(|(?:\[.*\])?\s*[-+|]?=(?!=)|\.(?:{methods})\()"
    r"|\b(?:del|setattr|delattr)\b.*\b(?:{words})\b"
)
_METHODS = "add|append|clear|extend|insert|pop|remove|setdefault|update"


@frozen
class Line:
    file: str
    number: int
    side: Side
    start: Any  # The function from which it is reached.


class LineFinder:
    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._reached: dict[tuple[Any, type | None], list[CodeType]] = {}
        self._found: dict[tuple[CodeType, Hints], tuple[int, bool] | None] = {}

    def find(self, starts: Sequence[Any], cls: type | None, hints: Hints) -> Line | None:
        """`starts` are the functions that have run, likeliest first, and `cls` is their class."""
        lines = []
        for start in starts:
            for code in self._reachable(start, cls):
                if found := self.line_in(code, hints):
                    number, spells_key = found
                    side = self._owners.side_of(code.co_filename)
                    lines.append((spells_key, Line(code.co_filename, number, side, start)))
        # `max` takes the first of the best, which is wanted since the nearest code comes first.
        best = max(lines, key=lambda pair: (pair[0], pair[1].side), default=None)
        return best[1] if best else None

    def line_in(self, code: CodeType, hints: Hints) -> tuple[int, bool] | None:
        """The number of the last line that looks like the change, and whether it spells the key."""
        if hints.words and (code, hints) not in self._found:
            words = "|".join(re.escape(word).replace(r"\*", r"\w*") for word in hints.words)
            changing = re.compile(_CHANGING.format(words=words, methods=_METHODS))
            numbers = {n for each in _with_inner(code) for *_, n in each.co_lines() if n}
            texts = ((n, linecache.getline(code.co_filename, n)) for n in numbers)
            matches = [
                (bool(hints.key) and hints.key in text, number)
                for number, text in texts
                if changing.search(text) and not _TIDY.match(text)
            ]
            if matches:
                spells_key, number = max(matches)
                self._found[code, hints] = (number, spells_key)
            else:
                self._found[code, hints] = None
        return self._found.get((code, hints))

    def _reachable(self, start: Any, cls: type | None) -> list[CodeType]:
        """The project's code that `start` names, directly or in turn, breadth first."""
        if (start, cls) not in self._reached:
            found: dict[CodeType, None] = {}
            waiting = [(start, cls)]
            for value, owner in waiting:
                function = as_function(value)
                if function and function.__code__ not in found and self._owners.is_own(function):
                    found[function.__code__] = None
                    waiting += self._named_by(function, owner)
                if len(found) >= _MOST_FUNCTIONS:
                    break
            self._reached[start, cls] = list(found)
        return self._reached[start, cls]

    def _named_by(
        self, function: FunctionType, cls: type | None
    ) -> Iterator[tuple[Any, type | None]]:
        names = list(dict.fromkeys(n for c in _with_inner(function.__code__) for n in c.co_names))
        yield from _members(cls, names)
        spaces = [function.__globals__]
        for space in spaces:  # It grows, as a name leads to a module.
            for value in (space[name] for name in names if name in space):
                if type(value) is FunctionType:
                    yield value, None
                elif type(value) is ModuleType:
                    is_new = all(namespace_of(value) is not known for known in spaces)
                    if is_new and self._owners.is_own(value):
                        spaces.append(namespace_of(value))
                elif self._owners.is_own(value):
                    kind = value if issubclass(type(value), type) else type(value)
                    yield from _members(kind, [*_CALLED_UNNAMED, *names])


def as_function(value: Any) -> FunctionType | None:
    """The plain function behind a method or a decorated one."""
    if type(value) in (classmethod, staticmethod) or type(value).__name__ == "method":
        value = value.__func__
    if type(value) is FunctionType:
        value = unwrap(value, stop=lambda inner: type(inner) is not FunctionType)
    return value if type(value) is FunctionType else None


def _members(cls: type | None, names: Iterable[str]) -> Iterator[tuple[Any, type | None]]:
    bases = cls.__mro__ if cls else ()
    return ((vars(base)[name], cls) for name in names for base in bases if name in vars(base))


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_inner(constant)
