"""What the names in a source file stand for."""

import ast
from collections import Counter
from collections.abc import Iterator

from testrunner.support.source.source_text import Function

Definition = Function | ast.ClassDef
Body = ast.Module | Function | ast.Lambda

_MOST_ALIASES = 10  # Names may be assigned to each other in a circle.
# Each of these functions returns a shared object, so a change to its result is global.
_ACCESSORS = ("logging.getLogger", "decimal.getcontext")


class Names:
    """The names of one scope. The order of statements is ignored."""

    def __init__(self, body: Body, outer: "Names | None" = None) -> None:
        self._outer = outer
        self._imports: dict[str, str] = {}
        self._definitions: dict[str, Definition] = {}
        self._values: dict[str, ast.expr] = {}
        self._stores: Counter[str] = Counter()
        for node in own_nodes(body):
            self._take(node)

    def dotted(self, node: ast.expr, depth: int = 0) -> str | None:
        """The full name of something imported, through any aliases."""
        match node:
            case ast.Attribute(value, attribute):
                base = self.dotted(value, depth)
                return f"{base}.{attribute}" if base else None
            case ast.Call(function) if (name := self.dotted(function, depth)) in _ACCESSORS:
                return f"{name}()"
            case ast.Name(name) if scope := self._scope_of(name):
                if name in scope._imports:
                    return scope._imports[name]
                if scope._stores[name] == 1 and name in scope._values and depth < _MOST_ALIASES:
                    return scope.dotted(scope._values[name], depth + 1)
        return None

    def definition(self, node: ast.expr) -> tuple[Definition, "Names"] | None:
        """A function or class of this file, and the scope that it was defined in."""
        if isinstance(node, ast.Name) and (scope := self._scope_of(node.id)):
            found = scope._definitions.get(node.id)
            return (found, scope) if found else None
        return None

    def _scope_of(self, name: str) -> "Names | None":
        if name in self._imports or name in self._definitions or name in self._stores:
            return self
        return self._outer._scope_of(name) if self._outer else None

    def _take(self, node: ast.AST) -> None:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    self._imports[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom(module, aliases):
                prefix = f"{module}." if module else ""
                self._imports.update({a.asname or a.name: prefix + a.name for a in aliases})
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definitions[node.name] = node
            case ast.Assign([ast.Name(name)], value):
                self._values[name] = value
            case ast.Name(name, ast.Store()) | ast.arg(name):
                self._stores[name] += 1


def own_nodes(body: ast.AST) -> Iterator[ast.AST]:
    """Walks the tree, but not into the functions and classes that it meets."""
    waiting = list(ast.iter_child_nodes(body))
    while waiting:
        node = waiting.pop()
        yield node
        if not isinstance(node, Definition | ast.Lambda):
            waiting.extend(ast.iter_child_nodes(node))


def last_name(node: ast.expr) -> str:
    """Returns `c` for both `a.b.c` and `a.b.c(...)`."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
