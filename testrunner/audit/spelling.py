"""How a label is written in a file: as `ci_hardware`, or as the checkout's `hw_classification`."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property

from testrunner.audit.codebase import Codebase, imports_of
from testrunner.metadata import Requirement, parse_classification
from testrunner.support.records import frozen
from testrunner.support.source.source_text import Function, assignments

_OURS, _PYTORCHS = "ci_hardware", "hw_classification"
_PYTORCHS_ENUM = "HardwareClassification"
_MEMBERS = ("GENERIC", "ACCELERATOR", "CPU", "CUDA", "MPS", "XPU")
_ASSIGNED = {name: re.compile(rf"(?m)^[ \t]*{name}\b[^=\n]*=(?!=)") for name in (_OURS, _PYTORCHS)}
_ACCELERATOR_CALL = re.compile(
    r"torch(\.\w+)*\.(accelerator|cuda|hpu|ipu|mps|mtia|xla|xpu)(\.\w+)*"
)


class UnspellableError(Exception):
    """The file cannot hold the label in its checkout's spelling."""


@frozen
class Label:
    hardware: Requirement
    statement: str
    needs: str = ""  # An import that the file lacks.


class Spelling:
    def __init__(self, code: Codebase) -> None:
        self._code = code
        self._values: dict[str, list[ast.expr]] = {}  # Each file's values of `hw_classification`.

    def label(self, path: str, node: ast.ClassDef, hardware: Requirement) -> Label:
        users = self._users[_PYTORCHS]
        ours = self._users[_OURS]
        # A file's own habit comes first, and then that of most files.
        is_usual = len(users) >= len(ours) and any(map(self._values_in, users))
        if not self._values_in(path) and (path in ours or not is_usual):
            return Label(hardware, f'{_OURS} = "{hardware}"')
        member = next((name for name in _MEMBERS if parse_classification(name) == hardware), None)
        if not member:
            raise UnspellableError(f"it is {hardware}, for which {_PYTORCHS} has no value")
        directory = os.path.dirname(path)
        for example in sorted(users, key=lambda p: (p != path, os.path.dirname(p) != directory)):
            for value in self._values_in(example):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    text = member.lower() if value.value.islower() else member
                    return Label(hardware, f'{_PYTORCHS} = "{text}"')
                enum = ast.unparse(value.value) if isinstance(value, ast.Attribute) else ""
                needs = self._import_of(enum, member, example, path, node.lineno) if enum else None
                if needs is not None:
                    if enum.rpartition(".")[2] == _PYTORCHS_ENUM:
                        _check_as_pytorchs_linter(node, member)
                    return Label(hardware, f"{_PYTORCHS} = {enum}.{member}", needs)
        raise UnspellableError(
            f"it is {hardware}, but no {_PYTORCHS} shows how this file can import that value"
        )

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        texts = self._code.texts.items()
        return {
            name: [path for path, text in texts if name in text and pattern.search(text)]
            for name, pattern in _ASSIGNED.items()
        }

    def _values_in(self, path: str) -> list[ast.expr]:
        if path not in self._values:
            statements = (n for n in ast.walk(self._code.tree(path)) if isinstance(n, ast.stmt))
            pairs = (pair for statement in statements for pair in assignments(statement))
            values = (value for name, value in pairs if name == _PYTORCHS and value)
            self._values[path] = [value for value in values if ast.unparse(value) != "None"]
        return self._values[path]

    def _import_of(self, enum: str, member: str, example: str, path: str, line: int) -> str | None:
        """The import that `path` needs in order to write `enum.member` as the file `example` does.

        It is empty if the name already means the same at that line, and None if it cannot.
        """
        name = enum.partition(".")[0]
        theirs, ours = (list(_bindings(self._code.tree(file), name)) for file in (example, path))
        if len(theirs) != 1:
            return None
        origin = _origin(theirs[0], name)
        sources = self._code.files(origin, example)[-1:] if origin else [example]
        # An enum that is not the project's is taken for PyTorch's.
        if not all(re.search(rf"\b{member}\b", self._code.text(file)) for file in sources):
            return None
        is_same = example == path or (origin and self._means_the_same(origin, example, path))
        if ours:
            is_sure = len(ours) == 1 and ours[0].col_offset == 0 and ours[0].lineno < line
            return "" if is_same and is_sure and _origin(ours[0], name) == origin else None
        if not (origin and is_same and self._can_import(origin, example, path)):
            return None
        module, dot, last = origin.rpartition(".")
        alias = f" as {name}" if name != last else ""
        if isinstance(theirs[0], ast.Import):
            return f"import {origin}{alias}" if not dot else None
        return f"from {module if module.strip('.') else module + dot} import {last}{alias}"

    def _means_the_same(self, origin: str, example: str, path: str) -> bool:
        files = self._code.files(origin, example)
        return path not in files and self._code.files(origin, path) == files

    def _can_import(self, origin: str, example: str, path: str) -> bool:
        """What works in one file may rest on its directory, or on what it adds to `sys.path`."""
        if origin.startswith("torch."):
            return True
        files = self._code.files(origin, example)
        beside = os.path.dirname(example)
        is_local = any(file.startswith(beside + os.sep) for file in files[:1])
        is_elsewhere = os.path.dirname(path) != beside
        return not (is_local and is_elsewhere) and "sys.path" not in self._code.texts[example]


def _bindings(top: ast.AST, name: str) -> Iterator[ast.stmt]:
    """The statements that bind a name of the module."""
    for node in ast.iter_child_nodes(top):
        if isinstance(node, ast.Import | ast.ImportFrom):
            if name in imports_of(node):
                yield node
        elif isinstance(node, Function | ast.ClassDef):
            if node.name == name:
                yield node
        elif isinstance(node, ast.stmt) and name in dict(assignments(node)):
            yield node
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _bindings(node, name)


def definition_of(tree: ast.Module, name: str) -> ast.ClassDef | None:
    """The class statement of that name, if no other statement binds the name."""
    found = list(_bindings(tree, name))
    return found[0] if len(found) == 1 and isinstance(found[0], ast.ClassDef) else None


def _origin(statement: ast.stmt, name: str) -> str:
    """The dotted name that the statement imports as `name`, or "" if it is no import."""
    return imports_of(statement)[name] if isinstance(statement, ast.Import | ast.ImportFrom) else ""


def _check_as_pytorchs_linter(node: ast.ClassDef, member: str) -> None:
    """Applies the rules for a class that is not generated for devices; no unclassified one is."""
    if member != "GENERIC":
        only_for = "" if member == "ACCELERATOR" else f', only_for="{member.lower()}"'
        raise UnspellableError(
            f"it is {member}, for which PyTorch's linter wants a `device` parameter on each test, "
            f"and instantiate_device_type_tests({node.name}, globals(){only_for})"
        )
    for test in (n for n in node.body if isinstance(n, Function) and n.name.startswith("test")):
        if {each.arg for each in (*test.args.args, *test.args.kwonlyargs)} & {"device", "devices"}:
            raise UnspellableError(
                f"it is GENERIC, in which PyTorch's linter takes no device parameter: {test.name}"
            )
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        if _ACCELERATOR_CALL.fullmatch(called := ast.unparse(call.func)):
            raise UnspellableError(f"it is GENERIC, in which PyTorch's linter refuses {called}()")
