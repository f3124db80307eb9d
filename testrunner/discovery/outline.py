"""What a file's source says about its classes, and which of its metadata is misspelled.

This only serves estimates and early errors. Workers go by the live classes, which covers what is
generated, computed or imported.
"""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path
from typing import Any

from testrunner import __version__
from testrunner.errors import MetadataError
from testrunner.metadata import PARSERS
from testrunner.selection import Declared
from testrunner.support.disk.cache import Cache
from testrunner.support.records import frozen
from testrunner.support.source.source_text import Function, assignments, parse_source

_MOST_KEPT = 20_000
_CLASSIFY_PARAMETERS = ("hardware", "frequency", "min_devices", "isolation")
_ENUMS = ("Hardware", "Frequency")
_CLASS_OR_TEST = re.compile(r"\n(?:class (\w+)|( *)(?:async )?def test)")


@frozen
class Outline:
    tests: tuple[Declared, ...] = ()
    mistakes: tuple[tuple[int, str], ...] = ()  # Each is a line and a message.


@frozen
class _Cache:
    schema: int = 1
    version: str = __version__
    outlines: dict[str, Outline] = field(default_factory=dict)


class Outliner:
    """Parsing all of PyTorch's tests takes many seconds, so the answers are kept by content."""

    def __init__(self, cache: Path) -> None:
        self._cache = Cache(cache, _Cache)
        found = self._cache.load()
        self._known = found.outlines if found.version == __version__ else {}
        self._used: dict[str, Outline] = {}

    def outline(self, source: str) -> Outline:
        if not any(word in source for word in (*PARSERS, "testrunner")):
            return Outline(_without_metadata(source))
        key = hashlib.sha256(source.encode()).hexdigest()[:32]
        self._used[key] = self._known.get(key) or _Reader(parse_source(source)).outline()
        return self._used[key]

    def save(self) -> None:
        if not self._used.keys() <= self._known.keys():
            unused = [pair for pair in self._known.items() if pair[0] not in self._used]
            newest = [*unused, *self._used.items()]
            self._cache.save(_Cache(outlines=dict(newest[-max(_MOST_KEPT, len(self._used)) :])))


def _without_metadata(source: str) -> tuple[Declared, ...]:
    counts: Counter[str] = Counter()
    owner = ""
    for name, indent in _CLASS_OR_TEST.findall(f"\n{source}"):
        if name:
            owner = name
            counts.setdefault(owner, 0)  # A class without tests is listed too.
            continue
        if not indent:
            owner = ""
        counts[owner] += 1
    return tuple(Declared(name, count) for name, count in counts.items())


class Declarations:
    """Reads the metadata that is written out, and notes what is misspelled."""

    def __init__(self, tree: ast.Module) -> None:
        self.mistakes: list[tuple[int, str]] = []
        imports = (node.module for node in tree.body if isinstance(node, ast.ImportFrom))
        self._classify = ["testrunner.classify"]
        if "testrunner" in imports:
            self._classify.append("classify")

    def assigned(self, body: list[ast.stmt]) -> dict[str, Any]:
        return self._checked([pair for statement in body for pair in assignments(statement)])

    def decorated(self, node: Function | ast.ClassDef) -> dict[str, Any]:
        pairs: list[tuple[str, ast.expr | None]] = []
        for call in node.decorator_list:
            if isinstance(call, ast.Call) and ast.unparse(call.func) in self._classify:
                positional = zip(_CLASSIFY_PARAMETERS, call.args, strict=False)
                named = ((keyword.arg, keyword.value) for keyword in call.keywords)
                pairs += [(f"ci_{name}", value) for name, value in (*positional, *named)]
        return self._checked(pairs)

    def _checked(self, pairs: list[tuple[str, ast.expr | None]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in (pair for pair in pairs if pair[0] in PARSERS):
            written = getattr(value, "value", None) if isinstance(value, ast.Constant) else None
            if isinstance(value, ast.Attribute) and ast.unparse(value.value).endswith(_ENUMS):
                written = value.attr
            try:
                parsed = None if written is None else PARSERS[name](written)
                values[name] = parsed if parsed is None or type(parsed) is int else str(parsed)
            except MetadataError as error:
                if isinstance(value, ast.Constant):
                    self.mistakes.append((value.lineno, str(error)))
        return values


class _Reader:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._read = Declarations(tree)
        self._classes: dict[str, dict[str, Any]] = {}

    def outline(self) -> Outline:
        body = self._tree.body
        counts: Counter[tuple[Any, ...]] = Counter()
        for owner, values, count in self._tests(body, "", self._read.assigned(body), {}):
            facts = (values.get(f"ci_{name}") for name in _CLASSIFY_PARAMETERS[:3])
            counts[(owner, *facts)] += count
        tests = tuple(Declared(owner, count, *facts) for (owner, *facts), count in counts.items())
        return Outline(tests, tuple(sorted(self._read.mistakes)))

    def _tests(
        self, body: list[ast.stmt], owner: str, around: dict[str, Any], own: dict[str, Any]
    ) -> Iterator[tuple[str, dict[str, Any], int]]:
        for node in body:
            if isinstance(node, Function):
                values = {**around, **own, **self._read.decorated(node)}
                if node.name.startswith("test"):
                    yield owner, values, 1
            elif isinstance(node, ast.ClassDef):
                inner: dict[str, Any] = {}
                for base in reversed(node.bases):
                    inner.update(self._classes.get(getattr(base, "id", ""), {}))
                inner.update({**self._read.assigned(node.body), **self._read.decorated(node)})
                self._classes[node.name] = inner
                yield owner or node.name, {**around, **own, **inner}, 0
                yield from self._tests(node.body, owner or node.name, {**around, **own}, inner)
