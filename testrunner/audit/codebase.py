"""The Python files that an audit reads."""

import ast
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from testrunner.audit.source import Module, read_module
from testrunner.discovery.preloads import files_of
from testrunner.discovery.suite import Suite
from testrunner.support.source.ownership import is_environment
from testrunner.support.source.source_text import parse_quietly, read_python

_UNREADABLE = (OSError, SyntaxError, ValueError, LookupError, RecursionError)
_TREES_KEPT = 16  # All of PyTorch's would fill gigabytes.


class Codebase:
    def __init__(self, suite: Suite) -> None:
        self.unreadable: dict[str, str] = {}  # Maps a path to the cause.
        self.suite = suite
        places = (suite.root, suite.rootdir, suite.rootdir / "src", suite.root.parent)
        self._search_path = tuple(map(str, dict.fromkeys(places)))
        self._modules: dict[str, Module] = {}
        self._parsed = lru_cache(_TREES_KEPT)(self._parse)

    def module(self, path: str) -> Module:
        if path not in self._modules:
            self._modules[path] = read_module(*self._parsed(path))
        return self._modules[path]

    def text(self, path: str) -> str:
        return self._parsed(path)[0]

    def tree(self, path: str) -> ast.Module:
        """The tree of a file that is `unreadable` is empty."""
        return self._parsed(path)[1]

    def forget(self, path: str) -> None:
        """Drops what was read of a file, after it has changed."""
        del self._modules[path]
        self._parsed.cache_clear()
        self.texts[path] = read_python(path)

    @cached_property
    def texts(self) -> dict[str, str]:
        """The text of every Python file in the suite's tree, whatever part of it is audited."""
        suite = self.suite
        found = {}
        paths = [str(file) for file in (*suite.files, *suite.blocked)]
        for directory, below, names in os.walk(suite.root):
            below[:] = sorted(name for name in below if _holds_source(Path(directory, name)))
            paths += (os.path.join(directory, name) for name in sorted(names))
        for path in dict.fromkeys(path for path in paths if path.endswith(".py")):
            with suppress(*_UNREADABLE):  # Python could not import it either.
                found[path] = read_python(path)
        return found

    def files(self, name: str, beside: str) -> Sequence[str]:
        """The project's files that an import of the dotted name runs, the module's own last."""
        if name.partition(".")[0] == "torch":  # A checkout of torch holds torch itself.
            return ()
        return files_of(name, os.path.dirname(beside), self._search_path)

    def _parse(self, path: str) -> tuple[str, ast.Module]:
        try:
            is_namespace = path.endswith("__init__.py") and not os.path.lexists(path)
            text = "" if is_namespace else read_python(path)
            return text, parse_quietly(text)
        except _UNREADABLE as error:
            self.unreadable[path] = _cause(error)
            return "", parse_quietly("")


def imports_of(statement: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """Maps each name that the statement binds to the dotted name that it imports."""
    if isinstance(statement, ast.Import):
        return {each.asname or each.name.partition(".")[0]: each.name for each in statement.names}
    package = "." * statement.level + (f"{statement.module}." if statement.module else "")
    return {each.asname or each.name: package + each.name for each in statement.names}


def _holds_source(directory: Path) -> bool:
    return not (directory.name.startswith((".", "node_modules")) or is_environment(str(directory)))


def _cause(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    return str(getattr(error, "strerror", None) or error)
