"""Comparing, merging and showing values that may be anything at all."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

from testrunner.state.owners import is_mock

_SHOWN_LIMIT = 200
_MOST_SHOWN = 4
_DEEPEST = 2
_NUMBERS = (NoneType, bool, float, complex)
_LARGEST_NUMBER = 2**63
_BRACKETS: dict[Any, Sequence[str]] = {
    list: "[]",
    tuple: "()",
    set: "{}",
    frozenset: "{}",
    deque: "[]",
}


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Any = _Absent()


def same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    try:
        equal = first == second
        return equal if type(equal) is bool else bool(equal.all())
    except Exception:
        return False


def differences(before: dict[Any, Any], after: dict[Any, Any], equal: Any = same) -> list[Any]:
    """The keys whose entries differ."""
    changed = [
        key
        for key, value in after.items()
        if (old := before.get(key, ABSENT)) is not value
        and (old is ABSENT or not equal(old, value))
    ]
    return changed + [key for key in before if key not in after]


def merged(base: Any, before: Any, after: Any) -> Any:
    """`base`, with what someone else did in going from `before` to `after`."""
    kinds = {type(base), type(before), type(after)}
    if kinds == {dict}:
        changed = {key: after.get(key, ABSENT) for key in differences(before, after)}
        return {key: value for key, value in {**base, **changed}.items() if value is not ABSENT}
    if kinds == {set}:
        return (base - (before - after)) | (after - before)
    if kinds in ({list}, {tuple}, {deque}):
        removed = set(map(id, lacking(before, after)))
        added = lacking(after, before)
        kept = [element for element in base if id(element) not in removed]
        is_in_front = bool(added) and added[0] is after[0]
        return type(base)([*added, *kept] if is_in_front else [*kept, *added])
    return base


def lacking(elements: Any, others: Any) -> list[Any]:
    """The `elements` that are not, by identity, among `others`."""
    known = set(map(id, others))
    return [element for element in elements if id(element) not in known]


def show(value: object, has_plain_words: bool = False) -> str:
    """Describe a value. Reports are often public, so a possible secret shows only type and size."""
    text = _shown(value, has_plain_words, 0)
    return text if len(text) <= _SHOWN_LIMIT else f"{text[: _SHOWN_LIMIT - 3]}..."


def _shown(value: Any, has_plain_words: bool, depth: int) -> str:
    kind = type(value)
    is_torchs = kind.__module__.partition(".")[0] == "torch" and (
        kind.__name__ in ("dtype", "device") or hasattr(kind, "__members__")
    )
    is_number = kind in _NUMBERS or (kind is int and abs(value) < _LARGEST_NUMBER)
    if value is ABSENT or is_number or is_torchs or (kind is str and has_plain_words):
        return repr(value)
    if issubclass(kind, Enum):
        return f"{kind.__name__}.{value.name}"
    if is_mock(value):
        return "<a mock>"
    if kind in (FunctionType, BuiltinFunctionType, ModuleType) or issubclass(kind, type):
        if kind is ModuleType:
            what = "module"
        elif isinstance(value, type):
            what = "class"
        else:
            what = "function"
        return f"<{what} {getattr(value, '__qualname__', None) or getattr(value, '__name__', '')}>"
    if (kind is dict or kind in _BRACKETS) and len(value) <= _MOST_SHOWN and depth < _DEEPEST:
        parts = [_shown(part, has_plain_words, depth + 1) for part in value]
        if kind is dict:
            entries = zip(parts, value.values(), strict=True)
            parts = [f"{key}: {_shown(part, has_plain_words, depth + 1)}" for key, part in entries]
        opening, closing = _BRACKETS.get(kind, "{}")
        return opening + ", ".join(parts) + closing
    with suppress(Exception):
        if issubclass(kind, (str, bytes, dict, *_BRACKETS)):
            return f"<{_type_name(kind)} of {len(value)}>"
    return f"<{_type_name(kind)}>"


def _type_name(kind: type) -> str:
    """A class of the runner's would mean nothing to the reader, so it goes by its base's name."""
    known = (base for base in kind.__mro__ if not str(base.__module__).startswith("testrunner."))
    return next(known).__name__


def show_pair(before: Any, after: Any, has_plain_words: bool = False) -> tuple[str, str]:
    """Describe a value before and after. Long containers show only the parts that differ."""
    kinds = {type(before), type(after)}
    if kinds == {dict}:
        keys = differences(before, after)
        parts: Any = [{key: side[key] for key in keys if key in side} for side in (before, after)]
        if before.keys() == after.keys() and keys:
            return _told_apart(show(parts[0], has_plain_words), show(parts[1], has_plain_words))
    elif kinds in ({list}, {tuple}, {set}, {deque}) and max(len(before), len(after)) > _MOST_SHOWN:
        parts = [lacking(before, after), lacking(after, before)]
    else:
        return _told_apart(show(before, has_plain_words), show(after, has_plain_words))
    first = _summary(before, parts[0], has_plain_words)
    second = _summary(after, parts[1], has_plain_words)
    if first == second and not any(parts):
        return first, f"{second}, in another order"
    return _told_apart(first, second)


def _summary(container: Any, part: Any, has_plain_words: bool) -> str:
    text = f"{len(container)} {'entry' if len(container) == 1 else 'entries'}"
    return f"{text}, with {show(part, has_plain_words)}" if part else text


def _told_apart(before: str, after: str) -> tuple[str, str]:
    return before, f"another {after}" if before == after else after
