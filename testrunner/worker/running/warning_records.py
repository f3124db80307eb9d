"""Turns a recorded warning into plain data and back, for a process that may lack its class."""

import builtins
from collections.abc import Sequence
from functools import cache
from typing import Any
from warnings import WarningMessage

import pytest

_KNOWN = {
    name: kind
    for name, kind in {**vars(builtins), **vars(pytest)}.items()
    if isinstance(kind, type) and issubclass(kind, Warning)
}


def as_data(warning: WarningMessage) -> tuple[str, str, str, str, int]:
    kind = warning.category
    known = next(base for base in (*kind.__mro__, Warning) if _KNOWN.get(base.__name__) is base)
    return str(warning.message), kind.__name__, known.__name__, warning.filename, warning.lineno


def announce(hook: Any, data: Sequence[Any], nodeid: str) -> None:
    text, name, base, file, line = data
    kind = _category(name, base)
    details = {"when": "runtest", "nodeid": nodeid, "location": None}
    warning = WarningMessage(kind(text), kind, file, line)
    hook.pytest_warning_recorded.call_historic(kwargs={"warning_message": warning, **details})


@cache
def _category(name: str, base: str) -> Any:
    return _KNOWN[base] if name == base else type(name, (_KNOWN[base],), {})
