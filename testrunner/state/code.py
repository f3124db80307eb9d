"""What a function may do, read from its bytecode and that of the project's functions it names."""

import dis
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_CHECKS = re.compile(r"assert|verify|fail$|raises$")
_MOST_FUNCTIONS = 200


@dataclass(frozen=True)
class Reach:
    names: frozenset[str]
    asserts: bool  # For a generator, after its first `yield`.


def reach(callback: Any, is_own: Callable[[object], bool]) -> Reach:
    while isinstance(callback, partial):
        callback = callback.func
    asserts = bool(_CHECKS.match(str(getattr(callback, "__name__", ""))))
    holders = [getattr(callback, "__self__", None)]
    first = _function_of(callback)
    if first is None or first.__module__.startswith(("_pytest.", "testrunner.")):
        return Reach(frozenset(), asserts)
    names = set(first.__code__.co_names)
    seen, waiting = {first}, [(first, _line_of_yield(first.__code__))]
    while waiting and len(seen) < _MOST_FUNCTIONS:
        function, after_line = waiting.pop()
        steps = list(_instructions(function.__code__, after_line))
        used = {step.argval for step in steps if step.opcode in (*dis.hasname, *dis.hasfree)}
        names |= used
        asserts |= any(step.opname == "RAISE_VARARGS" and step.arg for step in steps)
        asserts |= any(map(_CHECKS.match, used))
        for called in _named_functions(function, used, holders, is_own):
            if called not in seen:
                seen.add(called)
                waiting.append((called, 0))
    return Reach(frozenset(names), asserts)


def _function_of(value: Any) -> FunctionType | None:
    if type(value) in (classmethod, staticmethod) or inspect.ismethod(value):
        value = value.__func__
    return inspect.unwrap(value) if type(value) is FunctionType and _unwraps(value) else None


def _unwraps(function: FunctionType) -> bool:
    return type(inspect.unwrap(function)) is FunctionType


def _line_of_yield(code: CodeType) -> int:
    yields = (s.offset for s in dis.get_instructions(code) if s.opname == "YIELD_VALUE")
    return _line_at(code, next(yields, -1))


def _line_at(code: CodeType, offset: int) -> int:
    return next((line or 0 for start, end, line in code.co_lines() if start <= offset < end), 0)


def _instructions(code: CodeType, after_line: int) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if not after_line or _line_at(code, step.offset) > after_line:
            yield step
            if isinstance(step.argval, CodeType):
                yield from _instructions(step.argval, 0)


def _named_functions(
    function: FunctionType, names: set[str], holders: list[Any], is_own: Callable[[object], bool]
) -> Iterator[FunctionType]:
    """By name alone: `a.b()` is taken for the `b` of any module or object that is in sight."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    visible = {name: function.__globals__.get(name) for name in names}
    visible.update((name, cell.cell_contents) for name, cell in cells if _is_filled(cell))
    values = [value for name, value in visible.items() if name in names and is_own(value)]
    owners = [v for v in (*values, *holders) if v is not None and type(v) is not FunctionType]
    for owner in owners:
        holder = owner if isinstance(owner, ModuleType | type) else type(owner)
        values += [inspect.getattr_static(holder, name, None) for name in names]
    functions = filter(None, map(_function_of, values))
    return (found for found in functions if is_own(found))


def _is_filled(cell: Any) -> bool:
    return not repr(cell).endswith("empty>")
