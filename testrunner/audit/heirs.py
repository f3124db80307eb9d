"""Where else a class turns up: in files that import it, and in code that builds on it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from testrunner.audit.codebase import Codebase
from testrunner.audit.scope import Piece, Scope


@dataclass
class Uses:
    collectors: list[str] = field(default_factory=list)  # The files that hold it under some name.
    heir: str = ""  # A place that may derive from it, copy it or add tests to it.


class Heirs:
    def __init__(self, code: Codebase) -> None:
        self._code = code

    def uses(self, own: Piece, name: str) -> Uses:
        found, bindings = Uses(), [(own.path, name)]
        for path, bound in bindings:
            found.collectors += [path] * (path not in found.collectors)
            for piece in self._code.scope(path).pieces:
                if piece is not own and any(n.partition(".")[0] == bound for n in piece.names):
                    return Uses(heir=f"{os.path.relpath(path)}:{piece.node.lineno}")
            for other in self._mentioning.get(_module_name(path), ()):
                if other != path:
                    scope = self._code.scope(other)
                    if other in self._code.unreadable or self._takes_any(scope, path, bound):
                        return Uses(heir=os.path.relpath(other))
                    taken = [(other, alias) for alias in self._aliases(scope, path, bound)]
                    bindings += (binding for binding in taken if binding not in bindings)
        return found

    @cached_property
    def _mentioning(self) -> dict[str, list[str]]:
        """By a module's name, the files that have that word. Only those need to be parsed."""
        names, found = set(map(_module_name, self._code.texts)), defaultdict(list)
        for path, text in self._code.texts.items():
            for name in names.intersection(re.findall(r"\w+", text)):
                found[name].append(path)
        return found

    def _aliases(self, scope: Scope, path: str, name: str) -> Iterator[str]:
        """The names under which the file imports the class."""
        for alias, origins in scope.imports.items():
            for module, _, member in (origin.rpartition(".") for origin in origins):
                if member == name and self._may_be(module, scope, path):
                    yield alias
        if any(self._may_be(star[:-1], scope, path) for star in scope.stars):
            yield name

    def _takes_any(self, scope: Scope, path: str, name: str) -> bool:
        """It holds the whole module, or imports the class inside a function."""
        inner = (loaded for piece in scope.pieces for loaded in piece.loads)
        modules = (*scope.loads, *(loaded.removesuffix(f".{name}") for loaded in inner))
        ending = _module_name(path)
        return any(self._may_be(m, scope, path) for m in modules if m.endswith(ending))

    def _may_be(self, module: str, importer: Scope, path: str) -> bool:
        """One that is not found may be reached through `sys.path`."""
        if module.rpartition(".")[2] != _module_name(path):
            return False
        files = self._code.files(module, importer.path)
        is_found = bool(files) and _module_name(files[-1]) == _module_name(path)
        return not is_found or files[-1] == path or "sys.path" in self._code.texts[importer.path]


@cache
def _module_name(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem
