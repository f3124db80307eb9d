"""What one function does to global state, with the functions of its file that it calls."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from testrunner.lint.names import Body, Definition, Names, last_name, own_nodes
from testrunner.lint.writes import Recogniser, Write, started, words_of
from testrunner.support.source.source_text import Function, TryStar

_CLEANUPS = {
    "addCleanup", "addAsyncCleanup", "addClassCleanup", "addModuleCleanup", "addfinalizer",
    "callback",
}  # fmt: skip
_ENTERING = {"enter_context", "enterContext", "enterClassContext", "enterModuleContext"}
_OPENING = {"start", "__enter__"}
_CLOSING = {"remove", "stop", "stopall", "close", "__exit__"}
_EXPECTS_ERROR = re.compile(r"assertRaises|raises$")
# A decorator or a context manager with one of these words runs the code in another process.
_OTHER_PROCESS = frozenset(["subprocess", "forked", "spawn", "comms"])
_PATCH = "mock.patch"
_CONTEXT = "a context manager"

Covers = Callable[[Write], bool]
Methods = Callable[[str], Function | None]


@dataclass
class Effects:
    changes: list[Write] = field(default_factory=list)  # The unguarded writes, in order.
    undone: list[Write] = field(default_factory=list)  # Writes in a `finally`, or after a `yield`.
    deferred: list[Covers] = field(default_factory=list)  # Clean-ups that run after the test.

    def writes(self, write: Write) -> bool:
        """Whether running this later would put back what `write` changed."""
        return any(map(write.concerns, (*self.changes, *self.undone))) or self.defers(write)

    def defers(self, write: Write) -> bool:
        return any(covers(write) for covers in self.deferred)

    def encloses(self, write: Write) -> bool:
        """Whether this undoes `write` when used as a fixture, a context manager or a decorator."""
        return any(map(write.concerns, self.undone)) or self.defers(write)


class Reader:
    """Finds and caches the effects of the functions of one class, or of the rest of a module."""

    def __init__(self, recogniser: Recogniser, names: Names, methods: Methods) -> None:
        self.recogniser = recogniser
        self.methods = methods
        self.module_names = names
        self.handles: dict[str, Write] = {}  # What closing each of these expressions undoes.
        self._known: dict[Body, Effects] = {}

    def effects(self, body: Body, outer: Names | None = None) -> Effects:
        if body not in self._known:
            self._known[body] = Effects()  # What a recursive call sees.
            names = self.module_names
            if not isinstance(body, ast.Module):
                names = Names(body, outer or names)
            self._known[body] = _Walk(self, names).of(body)
        return self._known[body]

    def guard(self, node: ast.expr, names: Names) -> Covers:
        """What a context manager or a decorator puts back."""
        function = node.func if isinstance(node, ast.Call) else node
        if found := self.callee(function, names):
            inner = [f for f in ast.walk(found[0]) if isinstance(f, Function)]
            exits = [self.effects(f, found[1]) for f in inner if f.name == "__exit__"]
            wrappers = [self.effects(f, found[1]) for f in inner]
            if exits or any(effects.undone for effects in wrappers):
                return lambda w: (
                    any(e.writes(w) for e in exits) or any(e.encloses(w) for e in wrappers)
                )
        if _EXPECTS_ERROR.search(last_name(node)):
            return lambda _: True
        # Other arguments do not count, or any `dtype=` would guard the default dtype.
        if _is_patch(node) or _receiver_name(node) == "monkeypatch":
            text = ast.unparse(node)
            words = words_of(text).union(re.findall(r"\w+", text))
        elif last_name(node) == "flags":
            words = words_of(ast.unparse(function))
        else:
            words = words_of(last_name(node))
        return lambda write: not words.isdisjoint(write.words | _OTHER_PROCESS)

    def callee(self, function: ast.expr, names: Names) -> tuple[Definition, Names] | None:
        match function:
            case ast.Attribute(ast.Name("self" | "cls"), name) if method := self.methods(name):
                return method, self.module_names
        return names.definition(function)


class _Walk:
    def __init__(self, reader: Reader, names: Names) -> None:
        self._reader = reader
        self._names = names
        self._effects = Effects()
        self._guards: list[Covers] = []
        self._is_undoing = False

    def of(self, body: Body) -> Effects:
        if isinstance(body, ast.Lambda):
            self._visit(body.body, is_statement=True)
            return self._effects
        decorators = getattr(body, "decorator_list", ())
        self._guards = [self._reader.guard(decorator, self._names) for decorator in decorators]
        self._block(body.body)
        effects = self._effects
        effects.changes = [write for write in effects.changes if not effects.defers(write)]
        return effects

    def _block(self, nodes: Sequence[ast.AST]) -> None:
        for node in nodes:
            self._visit(node)

    def _visit(self, node: ast.AST, is_statement: bool = False) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                pass
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
                self._block(node.orelse)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                self._with([item.context_expr for item in items], body)
            case ast.Try(body, handlers, orelse, final) | TryStar(body, handlers, orelse, final):
                self._block([*body, *handlers, *orelse])
                was_undoing = self._is_undoing
                self._is_undoing = True
                self._block(final)
                self._is_undoing = was_undoing
            case ast.Yield() | ast.YieldFrom():
                self._is_undoing = True
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.Delete(targets):
                self._assign(targets, None)
            case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], value)
            case ast.Expr(value):
                self._visit(value, is_statement=True)
            case ast.Call():
                self._call(node, is_statement)
            case _:
                self._block(list(ast.iter_child_nodes(node)))

    def _with(self, managers: list[ast.expr], body: list[ast.stmt]) -> None:
        depth = len(self._guards)
        for manager in managers:
            self._guards.append(self._reader.guard(manager, self._names))
            self._close(manager, always=True)
        self._block(body)
        del self._guards[depth:]

    def _assign(self, targets: list[ast.expr], value: ast.expr | None) -> None:
        if isinstance(value, ast.Call):
            write = self._call(value, is_statement=False)
            handle = started(value, _PATCH, "") if _is_patch(value) else write
            if handle:
                self._reader.handles[ast.unparse(targets[0])] = handle
        elif value:
            self._visit(value)
        for target in _flattened(targets):
            self._record(self._reader.recogniser.assignment(target, value, self._names))

    def _call(self, node: ast.Call, is_statement: bool) -> Write | None:
        name = last_name(node)
        if name in _CLEANUPS and node.args:
            cleanup = ast.copy_location(ast.Call(node.args[0], node.args[1:], node.keywords), node)
            self._effects.deferred.append(self._cleanup_effects(cleanup).writes)
            return None
        is_patching = _receiver_name(node) == "monkeypatch"
        if (name in _ENTERING and node.args) or is_patching:
            manager = node if is_patching else node.args[0]
            self._effects.deferred.append(self._reader.guard(manager, self._names))
            self._close(manager, always=True)
            return None
        self._block([node.func, *node.args, *node.keywords])
        if isinstance(node.func, ast.Attribute) and name in _OPENING | _CLOSING:
            self._start_or_stop(node, node.func.value, name)
        found = self._reader.callee(node.func, self._names)
        if found and isinstance(found[0], Function):
            self._inline(found[0], found[1])
        write = self._reader.recogniser.call(node, self._names)
        # A setter that is also a context manager is used as one unless its result is dropped.
        if write and not is_statement and re.search(rf"`with [\w.]*{name}\(", write.advice):
            return None
        self._record(write)
        return write

    def _start_or_stop(self, node: ast.Call, receiver: ast.expr, method: str) -> None:
        text = ast.unparse(receiver)
        shown = f"{text.partition('(')[0]}.{method}"
        handle = self._reader.handles.get(text)
        is_patch = handle.state == _PATCH if handle else _is_patch(receiver)
        if method == "__enter__" or (method == "start" and is_patch):
            self._record(started(node, _PATCH if method == "start" else _CONTEXT, shown))
        elif method in ("stop", "stopall", "__exit__"):
            what = _CONTEXT if method == "__exit__" else _PATCH
            self._record(replace(started(node, what, shown), undoes=True))
        elif method in _CLOSING:
            self._close(receiver, always=False)

    def _close(self, receiver: ast.expr, always: bool) -> None:
        if handle := self._reader.handles.get(ast.unparse(receiver)):
            was_undoing = self._is_undoing
            self._is_undoing |= always
            self._record(replace(handle, undoes=True))
            self._is_undoing = was_undoing

    def _inline(self, function: Function, outer: Names) -> None:
        if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(function)):
            return
        effects = self._reader.effects(function, outer)
        self._effects.deferred += effects.deferred
        writes = list(effects.changes)
        if self._is_undoing:
            writes += effects.undone
        for write in writes:
            self._record(write)

    def _cleanup_effects(self, call: ast.Call) -> Effects:
        if isinstance(call.func, ast.Lambda):
            return self._reader.effects(call.func, self._names)
        walk = _Walk(self._reader, self._names)
        walk._is_undoing = True
        walk._call(call, is_statement=True)
        return walk._effects

    def _record(self, write: Write | None) -> None:
        effects = self._effects
        if write and self._is_undoing:
            effects.undone.append(write)
            effects.changes = [change for change in effects.changes if not change.concerns(write)]
        elif write and not any(covers(write) for covers in self._guards):
            effects.changes.append(write)


def _is_patch(node: ast.expr) -> bool:
    """Whether it is a call like `patch(...)` or `patch.object(...)`, from whatever library."""
    return isinstance(node, ast.Call) and "patch" in (last_name(node), _receiver_name(node))


def _receiver_name(node: ast.expr) -> str:
    function = node.func if isinstance(node, ast.Call) else node
    return last_name(function.value) if isinstance(function, ast.Attribute) else ""


def _flattened(targets: Sequence[ast.expr]) -> Iterator[ast.expr]:
    for target in targets:
        if isinstance(target, ast.Tuple | ast.List):
            yield from _flattened(target.elts)
        else:
            yield target
