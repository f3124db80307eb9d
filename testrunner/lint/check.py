"""Decides which of a file's changes to global state nothing puts back."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from testrunner.lint.effects import Covers, Effects, Reader
from testrunner.lint.names import Names, last_name, own_nodes
from testrunner.lint.writes import Kind, Recogniser, Write
from testrunner.support.records import frozen
from testrunner.support.source.source_text import Function

UNREADABLE = "GS000"
_CODES = {Kind.SETTING: "GS001", Kind.STARTED: "GS004", Kind.ATTRIBUTE: "GS005"}
_NOT_ON_FAILURE, _AT_IMPORT = "GS002", "GS003"

_TEST, _CLASS, _MODULE = range(3)
_SET_UPS = {
    "setUp": _TEST, "asyncSetUp": _TEST, "setup_method": _TEST, "setup_function": _TEST,
    "setUpClass": _CLASS, "setup_class": _CLASS, "setUpModule": _MODULE, "setup_module": _MODULE,
}  # fmt: skip
_TEAR_DOWNS = {
    "tearDown": _TEST, "asyncTearDown": _TEST, "teardown_method": _TEST, "teardown_function": _TEST,
    "tearDownClass": _CLASS, "teardown_class": _CLASS, "tearDownModule": _MODULE,
    "teardown_module": _MODULE,
}  # fmt: skip
# The tests of classes with these bases run in processes of their own.
_SPAWNING_BASES = re.compile(r"MultiProc|MultiThreaded|\.common_fsdp\.|_internal\.distributed\.")
_RESTORED_BY_BASE = {
    "torch._dynamo.test_case.TestCase": "torch.is_grad_enabled()",
    "torch._inductor.test_case.TestCase": "torch.is_grad_enabled()",
    "torch.testing._internal.common_utils.TestCase": "torch.sparse.check_sparse_tensor_invariants",
}


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    column: int
    code: str
    message: str
    last_line: int = 0
    identity: str = ""  # The key in a baseline, which stays the same when lines move.


@frozen
class Fixture:
    name: str
    is_automatic: bool
    requests: tuple[str, ...]
    effects: Effects


class Module:
    def __init__(self, tree: ast.Module, recogniser: Recogniser) -> None:
        self._tree = tree
        self._recogniser = recogniser
        self._names = Names(tree)
        self._reader = Reader(recogniser, self._names, lambda _: None)
        nodes = sorted(own_nodes(tree), key=lambda node: getattr(node, "lineno", 0))
        self._functions = [node for node in nodes if isinstance(node, Function)]
        self._classes = [cls for node in nodes for cls in _with_inner_classes(node)]
        self._ancestries = {cls: list(self._ancestry(cls, ())) for cls in self._classes}

    @property
    def has_tests(self) -> bool:
        methods = (method for cls in self._classes for method in _methods(cls))
        return any(function.name.startswith("test") for function in (*self._functions, *methods))

    def fixtures(self) -> list[Fixture]:
        return _fixtures(self._functions, self._reader)

    def findings(self, inherited: Sequence[Fixture], checks_import: bool) -> list[Finding]:
        """`inherited` are the fixtures of the conftest files above."""
        fixtures = [*inherited, *self.fixtures()]
        found = list(self._at_import()) if checks_import else []
        scope = _Scope(self._functions, self._reader, fixtures)
        for function in self._functions:
            found += scope.check(function, function.name, [_is_restored_by_pytest])
        for cls in self._classes:
            found += self._in_class(cls, scope)
        # A helper is reached from many tests, so only the first finding for each place is kept.
        return sorted({(f.line, f.column): f for f in reversed(found)}.values())

    def _at_import(self) -> Iterator[Finding]:
        for writes in _by_state(self._reader.effects(self._tree).changes):
            write = writes[0]
            if not _is_set_back(writes) and not (write.known and write.known.suits_import):
                text = (
                    f"{write.shown} changes global state at import, for every test in the process; "
                    "do it in a fixture or set-up that puts it back"
                )
                yield _finding(write, _AT_IMPORT, text, "import")

    def _in_class(self, cls: ast.ClassDef, outer: "_Scope") -> Iterator[Finding]:
        # A mixin's tests run in the classes that are made from it.
        users = [other for other in self._classes if cls in self._ancestries[other]]
        family = list(dict.fromkeys(a for user in (cls, *users) for a in self._ancestries[user]))
        bases = [self._names.dotted(base) or "" for member in family for base in member.bases]
        if any(map(_SPAWNING_BASES.search, bases)) or (not any(bases) and _has_rank(cls)):
            return
        methods = [method for member in family for method in _methods(member)]
        by_name = {method.name: method for method in reversed(methods)}
        reader = Reader(self._recogniser, self._names, by_name.get)
        covers = [reader.guard(d, self._names) for member in family for d in member.decorator_list]
        covers.append(lambda write: write.state in map(_RESTORED_BY_BASE.get, bases))
        if not any("TestCase" in base for base in bases):
            covers.append(_is_restored_by_pytest)
        fixtures = [*outer.fixtures, *_fixtures(methods, reader)]
        scope = _Scope(methods, reader, fixtures, outer, _marked_fixtures(family))
        for method in _methods(cls):
            yield from scope.check(method, f"{cls.name}.{method.name}", covers)

    def _ancestry(self, cls: ast.ClassDef, seen: tuple[ast.AST, ...]) -> Iterator[ast.ClassDef]:
        yield cls
        for base in cls.bases:
            found = self._names.definition(base)
            if found and isinstance(found[0], ast.ClassDef) and found[0] not in (cls, *seen):
                yield from self._ancestry(found[0], (cls, *seen))


class _Scope:
    """The set-ups, tear-downs and fixtures around the tests of a class or a module."""

    def __init__(
        self,
        functions: Sequence[Function],
        reader: Reader,
        fixtures: Sequence[Fixture],
        outer: "_Scope | None" = None,
        marked: Sequence[str] = (),
    ) -> None:
        self.fixtures = fixtures
        self._reader = reader
        self._marked = marked
        self._covers: list[tuple[int, Covers]] = list(outer._covers) if outer else []
        # Set-ups are read first, since they make the handles that tear-downs close.
        for function in functions:
            if function.name in _SET_UPS:
                self._covers.append((_SET_UPS[function.name], reader.effects(function).defers))
        self._tear_downs = [(f, reader) for f in functions if f.name in _TEAR_DOWNS]
        if outer:
            self._tear_downs += outer._tear_downs

    def check(self, function: Function, owner: str, more: Sequence[Covers]) -> Iterator[Finding]:
        is_test = function.name.startswith("test") and not _fixture_mark(function)
        if not (is_test or function.name in _SET_UPS or _fixture_mark(function)):
            return
        if not (changes := self._reader.effects(function).changes):
            return
        level = _SET_UPS.get(function.name, _TEST)
        covers = [*more, *(covers for at, covers in self._covers if at <= level)]
        covers += [r.effects(f).writes for f, r in self._tear_downs if _TEAR_DOWNS[f.name] <= level]
        covers += [fixture.effects.encloses for fixture in self._used_by(function)]
        left = [write for write in changes if not any(cover(write) for cover in covers)]
        for writes in _by_state(left):
            yield _unrestored(writes, owner)

    def _used_by(self, function: Function) -> list[Fixture]:
        wanted = {*_parameters(function), *self._marked, *_marked_fixtures([function])}
        used: list[Fixture] = []
        while new := [
            f for f in self.fixtures if (f.is_automatic or f.name in wanted) and f not in used
        ]:
            used += new
            wanted.update(name for fixture in new for name in fixture.requests)
        return used


def _unrestored(writes: list[Write], owner: str) -> Finding:
    write = writes[0]
    if _is_set_back(writes):
        text = f"{write.shown} is undone only if nothing fails before line {writes[-1].node.lineno}"
        return _finding(write, _NOT_ON_FAILURE, f"{text}; {write.advice}", owner)
    text = f"{write.shown} changes global state, and nothing restores it; {write.advice}"
    return _finding(write, _CODES[write.kind], text, owner)


def _finding(write: Write, code: str, text: str, owner: str) -> Finding:
    node = write.node
    identity = f"{code} {owner}: {write.shown}"
    return Finding(node.lineno, node.col_offset + 1, code, text, node.end_lineno or 0, identity)


def _by_state(writes: Iterable[Write]) -> list[list[Write]]:
    groups: list[list[Write]] = []
    for write in writes:
        concerned = [group for group in groups if group[0].concerns(write)]
        for group in concerned:
            group.append(write)
        if not concerned and not write.undoes:
            groups.append([write])
    return groups


def _is_set_back(writes: list[Write]) -> bool:
    return len(writes) > 1 and writes[-1].may_restore(writes[0])


def _is_restored_by_pytest(write: Write) -> bool:
    """pytest puts the warning filters back after each test, and unittest does not."""
    return write.state == "warnings.filters"


def _has_rank(mixin: ast.ClassDef) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr == "rank" for node in ast.walk(mixin))


def _with_inner_classes(node: ast.AST) -> Iterator[ast.ClassDef]:
    if isinstance(node, ast.ClassDef):
        yield node
        for inner in node.body:
            yield from _with_inner_classes(inner)


def _methods(cls: ast.ClassDef) -> list[Function]:
    return sorted((n for n in own_nodes(cls) if isinstance(n, Function)), key=lambda n: n.lineno)


def _parameters(function: Function) -> tuple[str, ...]:
    return tuple(argument.arg for argument in (*function.args.args, *function.args.kwonlyargs))


def _fixture_mark(function: Function) -> ast.expr | None:
    return next((mark for mark in function.decorator_list if last_name(mark) == "fixture"), None)


def _fixtures(functions: Iterable[Function], reader: Reader) -> list[Fixture]:
    """Finds the function-scoped fixtures, which end with each test."""
    found = []
    for function in functions:
        if mark := _fixture_mark(function):
            options = {
                k.arg: getattr(k.value, "value", None) for k in getattr(mark, "keywords", ())
            }
            if options.get("scope", "function") == "function":
                name = options.get("name") or function.name
                is_automatic = options.get("autouse")
                effects = reader.effects(function)
                found.append(Fixture(str(name), bool(is_automatic), _parameters(function), effects))
    return found


def _marked_fixtures(definitions: Iterable[Function | ast.ClassDef]) -> list[str]:
    marks = (m for d in definitions for m in d.decorator_list if last_name(m) == "usefixtures")
    return [str(getattr(name, "value", "")) for mark in marks for name in getattr(mark, "args", ())]
