"""Lists of names in a script's source, as patterns. Nothing is executed."""

import ast

from testrunner.settings.checkout_lists import Names
from testrunner.support.source_text import assignments, parse_source, read_source

_DEEPEST = 20


class Script:
    def __init__(self, path: str) -> None:
        self.source = read_source(path)
        self.tree = parse_source(self.source)
        self.values: dict[str, list[ast.expr]] = {}  # The first, and all that is added to it.
        for statement in self.tree.body:
            self.values.update((name, [v]) for name, v in assignments(statement) if v)
            if (added := addition(statement)) and added[0] in self.values:
                self.values[added[0]].append(added[1])

    def function(self, name: str) -> ast.AST:
        found = (n for n in self.tree.body if isinstance(n, ast.FunctionDef) and n.name == name)
        return next(found, ast.parse(""))

    def variable(self, name: str) -> Names | None:
        """None if there is no such list, or if it is computed in a way that cannot be read."""
        values = self.values.get(name, ())
        found = tuple(pattern for value in values for pattern in self.names(value))
        is_empty = values and all(ast.unparse(v) in ("[]", "()", "{}", "set()") for v in values)
        return found or (() if is_empty else None)

    def names(self, node: ast.expr | None, depth: int = 0) -> Names:
        parts: list[ast.expr | None] = []
        match node:
            case ast.Constant(str(text)):
                return (text,)
            case ast.JoinedStr(pieces):
                texts = [self.names(getattr(p, "value", p) if _is_field(p) else p) for p in pieces]
                return ("".join(text[0] for text in texts),) if all(texts) else ()
            case ast.ListComp(generators=[ast.comprehension(ifs=[condition])]):
                return self._matching(condition, depth + 1)
            case ast.List(elements) | ast.Tuple(elements) | ast.Set(elements):
                parts = [*elements]
            case ast.Starred(value) | ast.Call(ast.Name("set" | "list" | "frozenset"), [value]):
                parts = [value]
            case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
                parts = [left, right]
            case ast.Name(name) if depth < _DEEPEST:
                parts, depth = [*self.values.get(name, ())], depth + _DEEPEST // 4
        return tuple(name for part in parts for name in self.names(part, depth))

    def _matching(self, condition: ast.expr, depth: int) -> Names:
        match condition:
            case ast.Call(ast.Attribute(attr="startswith"), [prefix]):
                return prefixes(self.names(prefix, depth))
            case ast.Compare(ast.Constant(str(text)), [ast.In()]):
                return (f"*{text}*",)
            case ast.Compare(ast.Name(), [ast.In()], [among]):
                return self.names(among, depth)
            case ast.Compare(ast.Name(), [ast.NotIn()], [among]):
                return exceptions(self.names(among, depth))
            case ast.UnaryOp(ast.Not(), operand):
                return exceptions(self._matching(operand, depth))
            case ast.BoolOp(values=conditions):
                return tuple(name for part in conditions for name in self._matching(part, depth))
        return ()


def addition(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """The list that the statement adds to, and what it adds."""
    match statement:
        case ast.AugAssign(target, ast.Add(), value):
            return ast.unparse(target), value
        case ast.Expr(ast.Call(ast.Attribute(owner, "append" | "extend"), [value])):
            return ast.unparse(owner), value
    return None


def prefixes(names: Names) -> Names:
    return tuple(f"{name.removesuffix('*')}*" for name in names)


def exceptions(names: Names) -> Names:
    return tuple(f"!{name}" for name in names)


def _is_field(piece: ast.expr) -> bool:
    return isinstance(piece, ast.FormattedValue)
