"""Tells whether anything that can be reached from some objects has changed, holding none."""

import gc
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any
from zlib import crc32

from testrunner.state.objects.holders import IMMUTABLE_TYPE
from testrunner.state.owners import Owners, namespace_of

_MOST_OBJECTS = 2000
_MOST_REFERENTS = 100
_MOST_BYTES = 2**20
_PLAIN = (NoneType, bool, int, float, complex, str, bytes)
_TRANSPARENT = {
    object, dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque, partial, CellType,
    BuiltinFunctionType, GeneratorType, MethodType, SimpleNamespace, classmethod, staticmethod,
    property, *_PLAIN,
}  # fmt: skip
_NOT_ENTERED = {"_pytest", "testrunner", "logging", "pathlib"}  # Packages.


def outline(
    roots: Iterable[Any], owners: Owners, most: int = _MOST_OBJECTS
) -> tuple[list[Any], bool]:
    """What can be reached from these, and whether some of it keeps its state out of sight."""
    parts: list[Any] = []
    seen: set[int] = set()
    waiting = deque(roots)
    is_opaque = False
    while waiting and len(parts) < most:
        value = waiting.popleft()
        kind = type(value)
        if kind is float:
            parts.append(repr(value))
        elif kind in _PLAIN:
            parts.append(value)
        else:
            parts.append(id(value))
        if issubclass(kind, PurePath):
            parts.append(str(value))
        if kind in _PLAIN or id(value) in seen or kind.__module__.partition(".")[0] in _NOT_ENTERED:
            continue
        seen.add(id(value))
        if kind is FunctionType:
            names = value.__code__.co_names if owners.is_own(value) else ()
            waiting += [*(value.__closure__ or ()), *map(value.__globals__.get, names)]
            if names and value.__defaults__:
                waiting += value.__defaults__
        elif issubclass(kind, type):
            members = vars(value).items() if owners.is_own(value) else ()
            waiting += [m for name, m in members if name[:2] != "__" and not callable(m)]
        elif not issubclass(kind, ModuleType | CodeType | FrameType):
            namespace_of(value)  # Or its attributes would move once something asks for them.
            referents = [inner for inner in gc.get_referents(value) if inner is not kind]
            if len(referents) > _MOST_REFERENTS:
                parts.append(hash(tuple(map(id, referents))))  # Not all of them may be reached.
            waiting += referents
            native = (base for base in kind.__mro__ if base.__flags__ & IMMUTABLE_TYPE)
            if not _TRANSPARENT.issuperset(native):
                is_opaque = True
                parts.append(_contents(value))
    return parts, is_opaque or bool(waiting)


def _contents(value: Any) -> object:
    """What changes when a tensor or a small array is written to."""
    for base in type(value).__mro__:
        with suppress(Exception):
            if base.__module__ == "torch._C" and "_version" in vars(base):
                with sys.modules["torch"]._C.DisableTorchFunction():
                    return vars(base)["_version"].__get__(value)
            if (base.__module__, base.__name__) == ("numpy", "ndarray"):
                is_small = vars(base)["nbytes"].__get__(value) <= _MOST_BYTES
                return crc32(vars(base)["tobytes"](value)) if is_small else False
    return None
