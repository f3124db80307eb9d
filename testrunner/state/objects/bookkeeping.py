"""What source code says about who changed an object. It decides what is reported, and no more.

Caches, counters and one-time set-up change in any test that happens to come first, and are not
that test's leak. What the tests' own code writes to is.
"""

import ast
import encodings.utf_8_sig  # noqa: F401  Or the first file that is read would change `sys.modules`.
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Literal

from testrunner.support.source.source_text import Function, parse_source, read_source

MUTATORS = {
    "add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "remove",
    "setdefault", "update",
}  # fmt: skip

_Use = Literal["assigned", "written", "for_itself"]
_MANGLING = re.compile(r"^_[^_]\w*?(?=__)")  # What Python puts before `__name` in a class.
_source = cache(read_source)


def is_assigned_in(files: Iterable[str], name: str) -> bool:
    """Whether these files assign to an attribute or a global of this name."""
    return any(_is_used(file, name, "assigned") for file in files)


def is_written_in(files: Iterable[str], name: str) -> bool:
    """Whether these files assign to this name, or change the contents of what it holds."""
    return any(_is_used(file, name, "written") for file in files)


def is_bookkeeping(file: str | None, name: str) -> bool:
    """Whether the file uses this name for a cache, a counter or a one-time set-up."""
    return bool(file and _is_used(file, name, "for_itself"))


def is_spelled_in(file: str | None, text: str) -> bool:
    return bool(file and text in _source(file))


def defines(file: str | None, name: str) -> bool:
    """Whether the file defines this name itself, rather than imports it."""
    spelled = re.escape(str(name))
    definition = rf"^(?:{spelled}\s*[:=]|(?:class|def) {spelled}\b)"
    return bool(file and re.search(definition, _source(file), re.MULTILINE))


def _is_used(file: str, name: str, use: _Use) -> bool:
    spellings = (name, _MANGLING.sub("", name))
    return any(word in _source(file) and word in _names(file, use) for word in spellings)


@cache
def _functions(file: str) -> list["_Uses"]:
    nodes = ast.walk(parse_source(_source(file)))
    return [_Uses(node) for node in nodes if isinstance(node, Function)]


@cache
def _names(file: str, use: _Use) -> set[str]:
    return {name for uses in _functions(file) for name in getattr(uses, use)}


class _Uses:
    """How one function uses the names that outlive it: globals and attributes."""

    def __init__(self, function: Function) -> None:
        nodes = list(ast.walk(function))
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        stored = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        self._locals = (stored | parameters) - declared
        rebound, of_self, counted, filled, looked_up, guarded = (set[str]() for _ in range(6))
        for node in nodes:
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store() | ast.Del()):
                    of_self.add(name)
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Name(ctx=ast.Store()):
                    rebound.update(self._name(node))
                case ast.Call(ast.Name("setattr" | "delattr"), [_, ast.Constant(str(name)), *_]):
                    rebound.add(name)
                case ast.AugAssign(target):
                    counted.update(self._name(target))
                case ast.Subscript(owner, _, context):
                    if type(context) is ast.Load:
                        looked_up.update(self._name(owner))
                    else:
                        filled.update(self._name(owner))
                case ast.Call(ast.Attribute(owner, method)):
                    if method in MUTATORS:
                        filled.update(self._name(owner))
                    if method in ("get", "setdefault"):
                        looked_up.update(self._name(owner))
                case ast.If(test):
                    guarded.update(self._tested(test))
        changed = rebound | filled | of_self
        is_once = changed & guarded or any("cache" in ast.dump(d) for d in function.decorator_list)
        own = changed if is_once else counted | (filled & looked_up)
        self.for_itself = set() if function.name.startswith("test") else own
        self.assigned = rebound - self.for_itself
        self.written = (rebound | filled) - self.for_itself

    def _name(self, node: ast.expr) -> Iterator[str]:
        match node:
            case ast.Attribute(attr=name):
                yield name
            case ast.Name(name) if name not in self._locals:
                yield name
            case ast.Subscript(inner):
                yield from self._name(inner)

    def _tested(self, test: ast.expr) -> Iterator[str]:
        """The names that a condition checks for being unset, empty or without some entry."""
        match test:
            case ast.BoolOp(values=values):
                for value in values:
                    yield from self._tested(value)
            case ast.UnaryOp(operand=inner) | ast.Compare(inner, [ast.Is() | ast.IsNot()]):
                yield from self._tested(inner)
            case ast.Call(ast.Name("hasattr"), [_, ast.Constant(str(name))]):
                yield name
            case _:
                yield from self._name(test)
