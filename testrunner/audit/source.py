"""Reads one file's classes and tests, as far as its source shows them."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from testrunner.audit.suggestions import Sign, Signs, signs_in, signs_of_gate
from testrunner.discovery.outline import Declarations
from testrunner.errors import MetadataError
from testrunner.metadata import parse_classification
from testrunner.support.records import frozen
from testrunner.support.source.source_text import Function, TryStar, assignments

_REFERENCE = re.compile(r"(?<![\w.])(?:self\.|cls\.)?[A-Za-z_]\w*")
_SET_UP = ("setUp", "setUpClass", "setup_method", "setup_class", "setUpModule", "setup_module")
_GENERATOR = "instantiate_device_type_tests"
_HARMLESS_CALLS = (_GENERATOR, "instantiate_parametrized_tests", "super")


@frozen
class Test:
    declared: dict[str, Any]
    signs: Signs


@dataclass
class Class:
    name: str  # Empty for the tests outside any class.
    line: int
    bases: list[str] = field(default_factory=list)
    declared: dict[str, Any] = field(default_factory=dict)
    signs: dict[Sign, str] = field(default_factory=dict)  # They hold for each of its tests.
    tests: dict[str, Test] = field(default_factory=dict)
    devices: tuple[list[str], list[str]] | None = None  # If generated: only for, and except for.
    is_extended: bool = False  # Other code derives from it or adds to it.


@dataclass
class Module:
    classes: dict[str, Class] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # The dotted name behind each name.


def read_module(source: str, tree: ast.Module) -> Module:
    return _Reader(source, tree).module


class _Reader:
    def __init__(self, source: str, tree: ast.Module) -> None:
        self.module = Module()
        self._lines = source.split("\n")
        self._read = Declarations(tree)
        self._signs: dict[ast.stmt, dict[Sign, str]] = {}
        statements = list(_statements(tree.body, {}))
        self._helpers = {name: s for s, _ in statements for name in _defined_by(s)}
        everywhere = {**self._gates(tree), **self._of_set_up(self._helpers, {})}
        outside = Class("", 1, declared=self._declared(tree.body), signs=everywhere)
        self.module.classes[""] = outside
        for statement, gates in statements:
            if isinstance(statement, ast.ClassDef):
                self._add_class(statement, {**everywhere, **gates})
            elif isinstance(statement, Function) and _is_test(statement):
                outside.tests[statement.name] = self._test(statement, {}, gates)
            self._note_use(statement)

    def _text(self, node: ast.stmt, end: int | None = None) -> str:
        first = min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(self._lines[first - 1 : end or node.end_lineno])

    def _gates(self, tree: ast.Module) -> dict[Sign, str]:
        """Finds the signs in the conditions without which the file runs nothing."""
        found: dict[Sign, str] = {}
        for branch in (s for s in tree.body if isinstance(s, ast.If)):
            condition = ast.unparse(branch.test)
            text = self._text(branch)
            if "__main__" in condition:
                for statement, gates in _statements([branch], {}):
                    if "run_tests(" in self._text(statement):
                        found.update(gates)
            elif condition.startswith("not ") and re.search(r"sys\.exit\(|SkipTest|NoTest", text):
                found.update(signs_of_gate(condition.removeprefix("not ")))
        return found

    def _declared(self, body: list[ast.stmt]) -> dict[str, Any]:
        declared = self._read.assigned(body)
        for name, value in (pair for statement in body for pair in assignments(statement)):
            if (
                name in ("ci_hardware", "hw_classification")
                and value
                and ast.unparse(value) != "None"
            ):
                declared["has_label"] = True  # Even if only a run can work out its value.
            if name == "hw_classification":
                try:
                    written = getattr(value, "attr", getattr(value, "value", ""))
                    declared.setdefault("ci_hardware", str(parse_classification(written)))
                    declared["is_native"] = True
                except MetadataError:
                    continue  # The worker reports it.
        return declared

    def _decorated(self, node: Function | ast.ClassDef) -> dict[str, Any]:
        declared = self._read.decorated(node)
        names = {
            ast.unparse(d).rpartition(".")[2] for d in node.decorator_list if not hasattr(d, "args")
        }
        return {**declared, "is_slow": True} if names & {"slowTest", "periodic"} else declared

    def _add_class(self, node: ast.ClassDef, around: dict[Sign, str]) -> None:
        members = {f"self.{name}": s for s in node.body for name in _defined_by(s)}
        declared = {**self._declared(node.body), **self._decorated(node)}
        signs = {**around, **self._of_set_up(members, members, "self.")}
        signs.update(self._with_helpers(self._text(node, node.lineno), {}, skip=node))
        if device := members.get("self.device") or members.get("self.device_type"):
            signs.update(self._signs_of(device, members))
            if "cpu" in self._text(device) and not signs:
                signs[Sign.ON_CPU] = "device"
        found = Class(node.name, node.lineno, list(map(ast.unparse, node.bases)), declared, signs)
        for statement, gates in _statements(node.body, {}):
            if isinstance(statement, Function) and _is_test(statement):
                found.tests[statement.name] = self._test(statement, members, gates)
        self.module.classes[node.name] = found

    def _of_set_up(
        self, among: dict[str, ast.stmt], members: dict[str, ast.stmt], prefix: str = ""
    ) -> dict[Sign, str]:
        steps = (among[prefix + name] for name in _SET_UP if prefix + name in among)
        return {
            sign: text for step in steps for sign, text in self._signs_of(step, members).items()
        }

    def _test(self, node: Function, members: dict[str, ast.stmt], gates: Signs) -> Test:
        signs = {**gates, **self._signs_of(node, members)}
        positional = node.args.args[: len(node.args.args) - len(node.args.defaults)]
        names = {argument.arg for argument in positional} & {"device", "devices"}
        is_parametrized = any(f'"{name}"' in self._text(node, node.lineno) for name in names)
        if names and not is_parametrized:
            signs[Sign.ARGUMENT] = f"{node.name}({min(names)})"
        return Test(self._decorated(node), signs)

    def _signs_of(self, node: ast.stmt, members: dict[str, ast.stmt]) -> dict[Sign, str]:
        if node not in self._signs:
            self._signs[node] = {}  # This ends the recursion of helpers that call one another.
            self._signs[node] = self._with_helpers(self._text(node), members, skip=node)
        return self._signs[node]

    def _with_helpers(
        self, text: str, members: dict[str, ast.stmt], skip: ast.stmt
    ) -> dict[Sign, str]:
        own = signs_in(text)
        theirs: dict[Sign, str] = {}
        for name in sorted(set(_REFERENCE.findall(text))):
            helper = members.get(name.replace("cls.", "self.")) or self._helpers.get(name)
            is_suite = isinstance(helper, ast.ClassDef) and "Test" in name
            if helper and helper is not skip and not is_suite:
                theirs.update(self._of_helper(helper, members if name in members else {}))
        if Sign.OPTIONAL in own:
            theirs.pop(Sign.CUDA, None)
        return {**theirs, **own}

    def _of_helper(self, helper: ast.stmt, members: dict[str, ast.stmt]) -> dict[Sign, str]:
        signs = dict(self._signs_of(helper, members))
        if isinstance(helper, ast.ClassDef):
            signs.pop(Sign.ANY_DEVICE, None)  # Its `self.device` is a model's, not the test's.
        return signs

    def _note_use(self, statement: ast.stmt) -> None:
        classes = self.module.classes
        if isinstance(statement, ast.ImportFrom):
            package = "." * statement.level + (f"{statement.module}." if statement.module else "")
            for alias in statement.names:
                name = package if alias.name == "*" else alias.asname or alias.name
                self.module.imports[name] = package + alias.name
        elif isinstance(statement, ast.Import):
            self.module.imports.update((a.asname or a.name, a.name) for a in statement.names)
        elif not isinstance(statement, ast.ClassDef) and len(classes) > 1:
            for call in (n for n in ast.walk(statement) if isinstance(n, ast.Call)):
                self._note_call(call)

    def _note_call(self, call: ast.Call) -> None:
        """Notes what the call does to the classes that it is given."""
        classes = self.module.classes
        function = ast.unparse(call.func).rpartition(".")[2]
        for name in (a.id for a in call.args if isinstance(a, ast.Name) and a.id in classes):
            if function not in _HARMLESS_CALLS:
                classes[name].is_extended = True
            if function == _GENERATOR:
                stated = {
                    k.arg: re.findall(r"'(\w+)'", ast.unparse(k.value)) for k in call.keywords
                }
                classes[name].devices = (stated.get("only_for", []), stated.get("except_for", []))


def _is_test(function: Function) -> bool:
    decorators = (ast.unparse(getattr(node, "func", node)) for node in function.decorator_list)
    return function.name.startswith("test") and not any(d.endswith("fixture") for d in decorators)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, Function | ast.ClassDef):
        return [statement.name]
    return [name for name, _ in assignments(statement)]


def _statements(body: list[ast.stmt], gates: Signs) -> Iterator[tuple[ast.stmt, dict[Sign, str]]]:
    """Yields statements, also under `if`, `try` and `with`, with the signs of their conditions."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _statements(
                statement.body, {**gates, **signs_of_gate(ast.unparse(statement.test))}
            )
            yield from _statements(statement.orelse, gates)
        elif isinstance(statement, ast.Try | TryStar | ast.With):
            yield from _statements(statement.body, gates)
        else:
            yield statement, dict(gates)
