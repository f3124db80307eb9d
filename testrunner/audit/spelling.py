"""How a label is written in a file: as `ci_hardware`, or as the checkout's `hw_classification`."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from testrunner.audit.census import Entry
from testrunner.audit.codebase import Codebase
from testrunner.audit.scope import Piece, Scope, dotted
from testrunner.metadata import Requirement, parse_classification
from testrunner.support.source_text import assignments

_OURS, _PYTORCHS = "ci_hardware", "hw_classification"
_PYTORCHS_ENUM = "HardwareClassification"
ATTRIBUTES = frozenset({_OURS, _PYTORCHS})
_MEMBERS = ("GENERIC", "ACCELERATOR", "CPU", "CUDA", "MPS", "XPU")
_ASSIGNED = {name: re.compile(rf"(?m)^[ \t]*{name}\b[^=\n]*=(?!=)") for name in ATTRIBUTES}


class UnspellableError(Exception):
    """The file cannot hold the label in its checkout's spelling."""


@dataclass(frozen=True)
class Label:
    hardware: Requirement
    statement: str
    needs: str = ""  # An import that the file lacks.


class Spelling:
    def __init__(self, code: Codebase) -> None:
        self._code = code

    def label(self, entry: Entry, hardware: Requirement) -> Label:
        path = str(entry.path)
        users, ours = self._users[_PYTORCHS], self._users[_OURS]
        # A file's own habit comes first, and then that of most files.
        is_usual = len(users) >= len(ours) and any(map(self._has_value, users))
        if not self._has_value(path) and (path in ours or not is_usual):
            return Label(hardware, f'{_OURS} = "{hardware}"')
        member = next((name for name in _MEMBERS if parse_classification(name) == hardware), None)
        if not member:
            raise UnspellableError(f"it is {hardware}, for which {_PYTORCHS} has no value")
        scope, directory = self._code.scope(path), os.path.dirname(path)
        for model in sorted(users, key=lambda p: (p != path, os.path.dirname(p) != directory)):
            for user, value in _values(self._code.scope(model)):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    text = member.lower() if value.value.islower() else member
                    return Label(hardware, f'{_PYTORCHS} = "{text}"')
                enum = dotted(value).rpartition(".")[0]
                if enum and self._has_member(enum, member, user):
                    needs = self._import_of(enum, user, scope, entry.line)
                    if needs is not None:
                        if enum.rpartition(".")[2] == _PYTORCHS_ENUM:
                            _check_as_pytorchs_linter(entry, member)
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

    def _has_value(self, path: str) -> bool:
        return any(_values(self._code.scope(path)))

    def _has_member(self, enum: str, member: str, user: Piece) -> bool:
        """An enum that cannot be read is taken for PyTorch's."""
        pieces = (m for m in self._code.meanings(enum, user) if isinstance(m, Piece))
        return all(member in " ".join((*p.words, *p.strings)).split() for p in pieces)

    def _import_of(self, enum: str, model: Piece, scope: Scope, line: int) -> str | None:
        """Empty if the name means the same at that line already, and None if it cannot."""
        name = enum.partition(".")[0]
        if model.path == scope.path and model.node.lineno < line and not model.is_conditional:
            return ""
        if name in scope.definitions or name in scope.imports:
            is_same = list(self._code.in_scope(enum, scope)) == self._code.meanings(enum, model)
            return "" if is_same and _is_bound_before(line, name, scope) else None
        origins = self._code.scope(model.path).imports.get(name, ())
        if len(origins) != 1 or not self._can_import(origins[0], model, scope):
            return None
        module, dot, member = origins[0].rpartition(".")
        alias = f" as {name}" * (name != member)
        if not dot:
            return f"import {member}{alias}" if enum.count(".") == 1 else None
        return f"from {module if module.strip('.') else module + dot} import {member}{alias}"

    def _can_import(self, origin: str, model: Piece, scope: Scope) -> bool:
        """What works in one file may rest on its directory, or on what it adds to `sys.path`."""
        files, beside = self._code.files(origin, model.path), os.path.dirname(model.path)
        if origin.startswith("torch."):
            return True
        if scope.path in files or self._code.files(origin, scope.path) != files:
            return False
        module = origin.rpartition(".")[0]
        if module and any(
            n.rpartition(".")[0] == module for n, sure in scope.loads.items() if sure
        ):
            return True
        is_local = any(file.startswith(beside + os.sep) for file in files[:1])
        is_elsewhere = os.path.dirname(scope.path) != beside
        return not (is_local and is_elsewhere) and "sys.path" not in self._code.texts[model.path]


def _check_as_pytorchs_linter(entry: Entry, member: str) -> None:
    """It takes no other label on a class that is not generated, as no unclassified one is."""
    if member == "GENERIC":
        return
    only_for = "" if member == "ACCELERATOR" else f', only_for="{member.lower()}"'
    raise UnspellableError(
        f"it is {member}, for which PyTorch's linter wants a `device` parameter on each test, and "
        f"instantiate_device_type_tests({entry.name}, globals(){only_for})"
    )


def _is_bound_before(line: int, name: str, scope: Scope) -> bool:
    pieces = scope.definitions.get(name, [])
    lines = [piece.node.lineno for piece in pieces] or [scope.import_lines[name]]
    return max(lines) < line and not any(piece.is_conditional for piece in pieces)


def _values(scope: Scope) -> Iterator[tuple[Piece, ast.expr]]:
    for piece in scope.pieces:
        body = piece.node.body if isinstance(piece.node, ast.ClassDef) else [piece.node]
        pairs = (pair for statement in body for pair in assignments(statement))
        values = (value for name, value in pairs if name == _PYTORCHS and value)
        yield from ((piece, value) for value in values if ast.unparse(value) != "None")
