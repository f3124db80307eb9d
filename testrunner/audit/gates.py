"""Proves that a class skips wherever there is no CUDA, by working out its skips' conditions."""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from testrunner.audit.codebase import Codebase, Meaning, is_in_library
from testrunner.audit.scope import Piece, dotted
from testrunner.support.source_text import Function

_WITHOUT_CUDA = {"torch.cuda.is_available": False, "torch.cuda.device_count": 0}
# For each decorator, the condition on which it skips.
_SKIPS_IF = {"unittest.skipIf": True, "unittest.skipUnless": False, "pytest.mark.skipif": True}
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_DEEPEST = 20  # Names that stand for other names. It also ends a circle of them.


class Gates:
    def __init__(self, code: Codebase) -> None:
        self._code = code

    def skips_without_cuda(self, own: Piece) -> bool:
        assert isinstance(own.node, ast.ClassDef)
        files = map(self._code.scope, (own.path, *self._code.conftests(own.path)))
        if any(_fakes_cuda(piece) for file in files for piece in (*file.effects, *file.hooks)):
            return False
        ancestry = self._code.ancestry(own)
        outside = [base for base in ancestry if isinstance(base, str) and base != "object"]
        marks = self._code.scope(own.path).definitions.get("pytestmark", [])
        around = self._gates(own.node.decorator_list, own)
        if len(marks) == 1 and (value := _definition(marks[0], is_called=False)):
            around += self._gates(getattr(value, "elts", [value]), marks[0])
        # pytest heeds unittest's skips on a class only if that is a TestCase.
        is_case = any(is_in_library(base) and base.endswith(".TestCase") for base in outside)
        if any(is_case or gate.startswith("pytest") for gate in around):
            return True
        classes = [base for base in ancestry if isinstance(base, Piece)]
        return all(map(is_in_library, outside)) and all(map(self._gates_each_test, classes))

    def _gates_each_test(self, piece: Piece) -> bool:
        """Whatever could add a test that the source does not show is a no."""
        node = piece.node
        if not isinstance(node, ast.ClassDef) or node.decorator_list or node.keywords:
            return False
        for member in node.body:
            if isinstance(member, Function):
                is_test = member.name.startswith(("test", "runTest", "__init_subclass__"))
                if is_test and not self._gates(member.decorator_list, piece):
                    return False
            elif not isinstance(member, ast.Pass) and not _is_constant(member):
                return False
        return True

    def _gates(self, decorators: Iterable[ast.expr], user: Piece, depth: int = 0) -> list[str]:
        """The full names of those that skip without CUDA."""
        found = []
        for decorator in decorators if depth < _DEEPEST else ():
            meaning, arguments = self._meaning(decorator, user)
            if isinstance(meaning, Piece) and not arguments:
                value = _definition(meaning, isinstance(decorator, ast.Call))
                found += self._gates(filter(None, [value]), meaning, depth + 1)
            elif isinstance(meaning, str) and meaning in _SKIPS_IF and arguments:
                condition = self._value(arguments[0], user, depth)
                if condition is not None and bool(condition) == _SKIPS_IF[meaning]:
                    found.append(meaning)
        return found

    def _value(self, node: ast.expr, user: Piece, depth: int) -> int | None:
        """On any machine without CUDA, if its lack decides that. A constant is no such reason."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                value = self._value(operand, user, depth)
                return None if value is None else not value
            case ast.BoolOp(op, operands):
                deciding = isinstance(op, ast.Or)
                values = [self._value(operand, user, depth) for operand in operands]
                if any(value is not None and bool(value) == deciding for value in values):
                    return deciding
                return None if None in values else not deciding
            case ast.Compare(left, [op], [ast.Constant(int(right))]) if type(op) in _COMPARISONS:
                value = self._value(left, user, depth)
                return None if value is None else _COMPARISONS[type(op)](value, right)
        meaning, arguments = self._meaning(node, user)
        is_called = isinstance(node, ast.Call)
        if isinstance(meaning, Piece) and not arguments and depth < _DEEPEST:
            inner = _definition(meaning, is_called)
            return self._value(inner, meaning, depth + 1) if inner else None
        return _WITHOUT_CUDA.get(meaning) if is_called and isinstance(meaning, str) else None

    def _meaning(self, node: ast.expr, user: Piece) -> tuple[Meaning | None, Sequence[ast.expr]]:
        """Of a name or of what is called, if it has just one; and the call's arguments."""
        name = dotted(node.func if isinstance(node, ast.Call) else node)
        found = self._code.meanings(name, user)
        if len(found) != 1 or _is_shadowed(name, user):
            return None, ()
        if isinstance(found[0], Piece) and not self._is_all_of(name, found[0], user):
            return None, ()
        return found[0], node.args if isinstance(node, ast.Call) else ()

    def _is_all_of(self, name: str, definition: Piece, user: Piece) -> bool:
        """And not an attribute of it."""
        return "." not in name or self._code.meanings(name.rpartition(".")[0], user) != [definition]


def _definition(piece: Piece, is_called: bool) -> ast.expr | None:
    """The one expression that an assignment stores, or that a function returns."""
    match piece.node:
        case _ if piece.is_conditional:
            return None
        case ast.Assign(value=value) | ast.AnnAssign(value=value) if not is_called:
            return value
        case ast.FunctionDef(body=[ast.Return(value)], decorator_list=[]) as function if is_called:
            return None if ast.unparse(function.args) else value
    return None


def _fakes_cuda(piece: Piece) -> bool:
    """It patches what the conditions ask, by assignment or by name."""
    patched = (*piece.strings, *piece.patched)
    return any(name.endswith(("is_available", "device_count")) for name in patched)


def _is_shadowed(name: str, user: Piece) -> bool:
    """By an attribute of the class whose decorators use it."""
    body = user.node.body if isinstance(user.node, ast.ClassDef) else ()
    targets = (t for s in body for t in getattr(s, "targets", [getattr(s, "target", s)]))
    return name.partition(".")[0] in map(dotted, targets)


def _is_constant(statement: ast.stmt) -> bool:
    """A docstring, or an attribute that cannot be a test."""
    is_simple = isinstance(statement, ast.Expr | ast.Assign | ast.AnnAssign)
    return is_simple and isinstance(getattr(statement, "value", None), ast.Constant)
