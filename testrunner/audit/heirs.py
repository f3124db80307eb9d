"""Finds where else a class is used: in files that import it, and in code that builds on it."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from testrunner.audit.codebase import Codebase, imports_of

_PARAMETRIZER = "instantiate_parametrized_tests"  # It changes one class, and does not copy it.


@dataclass
class Uses:
    collectors: list[str] = field(default_factory=list)  # The files that hold it under some name.
    heir: str = ""  # A place that may derive from it, copy it or add tests to it.


@dataclass
class _Names:
    """What one file does with names."""

    used_at: dict[str, int] = field(default_factory=dict)  # A line on which each name is used.
    imports: list[tuple[str, str]] = field(default_factory=list)  # Bound name and dotted name.
    strings: set[str] = field(default_factory=set)  # The modules that it imports by a call.


class Heirs:
    def __init__(self, code: Codebase) -> None:
        self._code = code
        self._names: dict[str, _Names] = {}

    def uses(self, file: str, name: str) -> Uses:
        found = Uses()
        bindings = [(file, name)]
        for path, bound in bindings:  # It grows, as files turn out to import the class.
            if path not in found.collectors:
                found.collectors.append(path)
            if line := self._names_in(path).used_at.get(bound):
                return Uses(heir=f"{os.path.relpath(path)}:{line}")
            for other in self._mentioning.get(_module_name(path), ()):
                if other == path:
                    continue
                if self._holds_module(other, path):
                    return Uses(heir=os.path.relpath(other))
                taken = [(other, alias) for alias in self._aliases(other, path, bound)]
                bindings += (binding for binding in taken if binding not in bindings)
        return found

    @cached_property
    def _mentioning(self) -> dict[str, list[str]]:
        """Maps a module's name to the files that have that word. Only those need to be parsed."""
        names = set(map(_module_name, self._code.texts))
        found = defaultdict(list)
        for path, text in self._code.texts.items():
            for name in names.intersection(re.findall(r"\w+", text)):
                found[name].append(path)
        return found

    def _aliases(self, importer: str, path: str, name: str) -> Iterator[str]:
        """The names under which a file imports the class."""
        for alias, origin in self._names_in(importer).imports:
            module, _, member = origin.rpartition(".")
            if member in (name, "*") and self._may_be(module, importer, path):
                yield name if member == "*" else alias

    def _holds_module(self, importer: str, path: str) -> bool:
        """Whether the file imports the whole module, and so may do anything with its classes."""
        names = self._names_in(importer)
        modules = (*(origin for _, origin in names.imports), *names.strings)
        is_unknown = importer in self._code.unreadable
        return is_unknown or any(self._may_be(module, importer, path) for module in modules)

    def _may_be(self, module: str, importer: str, path: str) -> bool:
        """Whether `module` may be the file `path`. One that is not found may be on `sys.path`."""
        if module.rpartition(".")[2] != _module_name(path):
            return False
        files = self._code.files(module, importer)
        is_found = bool(files) and _module_name(files[-1]) == _module_name(path)
        return not is_found or files[-1] == path or "sys.path" in self._code.texts[importer]

    def _names_in(self, path: str) -> _Names:
        if path not in self._names:
            self._names[path] = names = _Names()
            _read_names(self._code.tree(path), "", names)
        return self._names[path]


def _read_names(top: ast.AST, own_class: str, names: _Names) -> None:
    """A class may name itself in its own body, as for `super`."""
    waiting = list(ast.iter_child_nodes(top))
    while waiting:
        match node := waiting.pop():
            case ast.ClassDef() if not own_class:
                _read_names(node, node.name, names)
                continue
            case ast.Call(func=ast.Name(id=function)) if function == _PARAMETRIZER:
                continue
            case ast.Call(args=[ast.Constant(str(module)), *_]) if "import" in _called(node):
                names.strings.add(module)
            case ast.Name(id=name) if name != own_class:
                names.used_at[name] = node.lineno
            case ast.Import() | ast.ImportFrom():
                names.imports += imports_of(node).items()
        waiting += ast.iter_child_nodes(node)


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _module_name(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem
