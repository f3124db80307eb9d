"""Finds, in a module's source, the globals that it keeps for itself.

Caches, counters and one-time set-up change in any test that happens to come first. They are not
that test's leak, and putting them back could repeat a set-up or reuse a number.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from testrunner.source_text import parse_source, read_source

_CACHE_NAME = re.compile(r"cache|memo(?!ry)|_seen|seen_|interned|warned", re.IGNORECASE)
MUTATORS = {
    "add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "remove",
    "setdefault", "update",
}  # fmt: skip

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Bookkeeping:
    own: set[str] = field(default_factory=set)
    guards: set[str] = field(default_factory=set)  # Each says that a one-time set-up is done.
    settable: set[str] = field(default_factory=set)  # Some other function writes these.


def is_named_like_a_cache(name: str) -> bool:
    return bool(_CACHE_NAME.search(name))


@cache
def bookkeeping(file: str | None) -> Bookkeeping:
    found = Bookkeeping()
    by_tests: set[str] = set()
    for node in ast.walk(parse_source(read_source(file) if file else "")):
        if not isinstance(node, _Function):
            continue
        uses = _Uses(node)
        if node.name.startswith("test"):
            by_tests |= uses.rebound | uses.filled
            continue
        guards = (uses.computed | uses.filled) & uses.guarded
        found.guards.update(guards)
        if guards or any("cache" in ast.unparse(d) for d in node.decorator_list):
            found.own.update(uses.computed, uses.filled)
        found.own.update(uses.counted, uses.stored_items & uses.loaded_items)
        found.settable.update(uses.rebound)
    found.own.difference_update(by_tests)
    return found


class _Uses:
    """How one function uses names that outlive it: globals, and attributes of classes."""

    def __init__(self, function: _Function) -> None:
        nodes = list(ast.walk(function))
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        self.rebound: set[str] = set()
        self.computed: set[str] = set()  # Rebound to something other than an argument.
        self.counted: set[str] = set()
        self.filled: set[str] = set()
        self.stored_items: set[str] = set()
        self.loaded_items: set[str] = set()
        self.guarded: set[str] = set()  # Tested for being unset or empty.
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                is_argument = isinstance(node.value, ast.Name) and node.value.id in parameters
                for name in _rebound(node, declared):
                    self.rebound.add(name)
                    self.computed.update(() if is_argument else [name])
                    self.counted.update([name] if isinstance(node, ast.AugAssign) else ())
            elif isinstance(node, ast.Subscript) and (name := _last_name(node.value)):
                is_load = isinstance(node.ctx, ast.Load)
                (self.loaded_items if is_load else self.stored_items).add(name)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                name = _last_name(node.func.value)
                self.loaded_items.update([name] if node.func.attr == "get" else ())
                self.filled.update([name] if node.func.attr in MUTATORS else ())
            elif isinstance(node, ast.If):
                self.guarded.update(_tested(node.test))
        self.filled |= self.stored_items
        # A local list that is tested and filled guards nothing.
        local = parameters | {
            node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is ast.Store
        }
        self.guarded -= (local - declared) | {""}


def _rebound(node: ast.Assign | ast.AugAssign | ast.AnnAssign, declared: set[str]) -> Iterator[str]:
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        for part in target.elts if isinstance(target, ast.Tuple) else [target]:
            if isinstance(part, ast.Name) and part.id in declared:
                yield part.id
            elif isinstance(part, ast.Attribute) and ast.unparse(part.value) != "self":
                yield part.attr


def _tested(test: ast.expr) -> Iterator[str]:
    match test:
        case ast.BoolOp(values=values):
            for value in values:
                yield from _tested(value)
        case ast.UnaryOp(operand=inner) | ast.Compare(inner, [ast.Is() | ast.IsNot()]):
            yield from _tested(inner)
        case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
            yield name
        case _:
            yield _last_name(test)


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
