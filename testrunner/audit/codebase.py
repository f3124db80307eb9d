"""The Python files that an audit reads, and the definitions that their names stand for."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from testrunner.audit.scope import Piece, Scope, dotted, read_scope
from testrunner.audit.source import Module, read_module
from testrunner.discovery.preloads import files_of
from testrunner.discovery.suite import Suite
from testrunner.support.ownership import is_installed, is_the_projects
from testrunner.support.source_text import parse_quietly, read_python

_UNREADABLE = (OSError, SyntaxError, ValueError, LookupError, RecursionError)
_TORCHS_TESTING = re.compile(r"\btorch[/\\]testing\b")
_TORCHS_HELPERS = "torch.testing._internal."
# These are known by their names, and never read.
_LIBRARIES = {
    *sys.stdlib_module_names,
    *("pytest", "_pytest", "testrunner", "torch", "numpy", "scipy", "sympy", "yaml"),
    *("expecttest", "hypothesis", "mock", "parameterized", "typing_extensions"),
}
# PyTorch's harness looks at the card on behalf of every test, and its switches describe the build.
_TORCHS_HARNESS = re.compile(
    re.escape(_TORCHS_HELPERS) + r"common_utils\.(?:TestCase|run_tests|load_tests|parametrize|"
    r"subtest|instantiate_parametrized_tests|TEST_WITH_\w+|IS_(?:FBCODE|SANDCASTLE|CI))\b"
)

# A definition; or the full name of what is in a library, or cannot be found.
Meaning = Piece | str


class Codebase:
    def __init__(self, suite: Suite) -> None:
        self.unreadable: dict[str, str] = {}  # With the cause.
        self.suite = suite
        own = (suite.root, suite.rootdir, suite.rootdir / "src", suite.root.parent)
        self._search_path = (*map(str, dict.fromkeys(own)), *filter(None, sys.path))
        self._read: dict[str, tuple[Module, Scope]] = {}

    def module(self, path: str) -> Module:
        return self._file(path)[0]

    def scope(self, path: str) -> Scope:
        return self._file(path)[1]

    def forget(self, path: str) -> None:
        """The file has changed."""
        del self._read[path]
        self.texts[path] = read_python(path)

    @cached_property
    def texts(self) -> dict[str, str]:
        """Of all Python files in the suite's tree, whatever part of it is audited."""
        suite, found = self.suite, {}
        paths = [str(file) for file in (*suite.files, *suite.blocked)]
        for directory, below, names in os.walk(suite.root):
            below[:] = sorted(name for name in below if _holds_source(Path(directory, name)))
            paths += (os.path.join(directory, name) for name in sorted(names))
        for path in dict.fromkeys(path for path in paths if path.endswith(".py")):
            with suppress(*_UNREADABLE):  # Python could not import it either.
                found[path] = read_python(path)
        return found

    def is_own(self, path: str) -> bool:
        """It is the project's, and no installed package's."""
        if is_the_projects(path, str(self.suite.root)):
            return True
        return not (is_installed(path) or _TORCHS_TESTING.search(path))

    def conftests(self, path: str) -> list[str]:
        """The files that pytest may import before this one."""
        files = (p / name for p in Path(path).parents for name in ("conftest.py", "__init__.py"))
        return [str(file) for file in files if file.is_file()]

    def files(self, name: str, beside: str) -> Sequence[str]:
        """Those that importing the dotted name runs, its own last; a library has none."""
        if is_in_library(name):
            return ()
        directory = os.path.dirname(beside)
        found = files_of(name, directory, self._search_path)
        if not found and (dots := len(name) - len(name.lstrip("."))):
            return [os.path.normpath(os.path.join(directory, *[".."] * (dots - 1), "__init__.py"))]
        return found

    def meanings(self, name: str, user: Piece) -> list[Meaning]:
        """A local or built-in name has none."""
        first, dot, rest = name.partition(".")
        found = list(self.in_scope(name, self.scope(user.path)))
        if first in user.imports:
            found += self._imported(user.imports[first] + dot + rest, user.path, set())
        return list(dict.fromkeys(found))

    def in_scope(
        self, name: str, scope: Scope, seen: set[tuple[str, str]] | None = None
    ) -> Iterator[Meaning]:
        seen = set() if seen is None else seen
        first, dot, rest = name.partition(".")
        if (scope.path, first) in seen:
            return
        seen.add((scope.path, first))
        yield from scope.definitions.get(first, ())
        for origin in scope.imports.get(first, ()):
            yield from self._imported(origin + dot + rest, scope.path, seen)
        for star in scope.stars:
            if files := self.files(f"{star}*", scope.path):
                is_harness = is_in_library(star + name)
                inner = self.scope(files[-1])
                yield from [star + name] if is_harness else self.in_scope(name, inner, seen)
            elif first not in scope.definitions and first not in scope.imports:
                yield star + name

    def ancestry(self, own: Piece) -> list[Meaning]:
        """The class, and all that its bases may stand for."""
        found: list[Meaning] = [own]
        for each in found:
            if isinstance(each, Piece) and isinstance(each.node, ast.ClassDef):
                for base in each.node.bases:
                    meant = self.meanings(dotted(base), each) or [ast.unparse(base)]
                    found += (meaning for meaning in meant if meaning not in found)
        return found

    def _imported(self, name: str, beside: str, seen: set[tuple[str, str]]) -> list[Meaning]:
        files = self.files(name, beside)
        if not files:
            return [name]
        parts = name.lstrip(".").split(".")
        is_in_package = os.path.basename(os.path.dirname(files[-1])) not in parts
        depth = 0 if is_in_package and files[-1].endswith("__init__.py") else len(files)
        inside = ".".join(parts[depth:])
        if not inside:
            return [name]
        if (files[-1], inside.partition(".")[0]) in seen:
            return []
        return list(self.in_scope(inside, self.scope(files[-1]), seen)) or [name]

    def _file(self, path: str) -> tuple[Module, Scope]:
        if path not in self._read:
            try:
                is_namespace = path.endswith("__init__.py") and not os.path.lexists(path)
                self._read[path] = _both(path, "" if is_namespace else read_python(path))
            except _UNREADABLE as error:
                self.unreadable[path] = _cause(error)
                self._read[path] = _both(path, "")
        return self._read[path]


def is_in_library(name: str) -> bool:
    if name.startswith(_TORCHS_HELPERS):
        return bool(_TORCHS_HARNESS.match(name))
    return name.partition(".")[0] in _LIBRARIES


def _both(path: str, source: str) -> tuple[Module, Scope]:
    tree = parse_quietly(source)
    return read_module(source, tree), read_scope(path, tree)


def _holds_source(directory: Path) -> bool:
    is_environment = any(os.path.exists(directory / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return not (directory.name.startswith((".", "node_modules")) or is_environment)


def _cause(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    return str(getattr(error, "strerror", None) or error)
