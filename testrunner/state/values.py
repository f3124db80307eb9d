"""Comparing, merging and showing values that may be anything at all."""

import re
import reprlib
from collections import deque
from typing import Any

_SHOWN_LIMIT = 200
_ADDRESS = re.compile(r" (?:at 0x[0-9a-f]+|id='\d+')")


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Any = _Absent()

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 100
_short.maxlevel = 3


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
    """Those of `elements` that are not, by identity, among `others`."""
    known = set(map(id, others))
    return [element for element in elements if id(element) not in known]


def show(value: object) -> str:
    try:
        text = _ADDRESS.sub("", _short.repr(value))
    except Exception:
        text = f"<{type(value).__name__}>"
    text = " ".join(text.splitlines())
    return text if len(text) <= _SHOWN_LIMIT else f"{text[: _SHOWN_LIMIT - 3]}..."


def show_pair(before: Any, after: Any) -> tuple[str, str]:
    """Of two long containers, only the parts that differ."""
    kinds = {type(before), type(after)}
    if kinds == {dict}:
        keys = differences(before, after)
        parts: Any = [{key: side[key] for key in keys if key in side} for side in (before, after)]
        if before.keys() == after.keys() and keys:
            return show(parts[0]), show(parts[1])
    elif kinds in ({list}, {tuple}, {set}, {deque}) and max(len(before), len(after)) > 4:
        parts = [lacking(before, after), lacking(after, before)]
    else:
        return show(before), show(after)
    first, second = (
        f"{len(side)} {'entry' if len(side) == 1 else 'entries'}"
        + (f", with {show(part)}" if part else "")
        for side, part in zip((before, after), parts, strict=True)
    )
    return first, f"{second}, in another order" if first == second and not any(parts) else second
