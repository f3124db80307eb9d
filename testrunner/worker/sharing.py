"""Notices when a test changes what other code would see under pytest, and here cannot.

That code is a wider tear-down in the worker, if the test is isolated; or the rest of the file, if
that is split. The controller then has the file run once more, as pytest would run it.
"""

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

import pytest

from testrunner.model import Check
from testrunner.protocol.from_worker import Unseen
from testrunner.state.owners import Owners, namespace_of
from testrunner.state.tracker import Scope
from testrunner.worker import teardowns
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.state_plugin import StatePlugin

_MOST_OBJECTS, _MOST_BYTES = 2000, 2**20
_PLAIN = (NoneType, bool, int, float, complex, str, bytes)
_IMMUTABLE_TYPE = 1 << 8
_TRANSPARENT = {
    object, dict, OrderedDict, defaultdict, list, tuple, set, frozenset, deque, partial, CellType,
    BuiltinFunctionType, GeneratorType, MethodType, SimpleNamespace, classmethod, staticmethod,
    property, *_PLAIN,
}  # fmt: skip
_NOT_ENTERED = ("_pytest.", "testrunner.", "logging", "pathlib")


class SharingPlugin:
    def __init__(self, state: StatePlugin, channel: Channel, is_split: bool) -> None:
        self._state = state
        self._channel = channel
        self._check = Check.TESTS if is_split else None
        self._roots: list[Any] = []
        self._before: list[Any] = []
        self._counts_any_leak = self._is_opaque = False
        self._waiting = 0
        state.after_test.append(self._after_test)

    def isolate(self, session: pytest.Session, waiting: list[Any], has_end_hooks: bool) -> None:
        """In a child. `waiting` is the code that its worker will run at the wider tear-downs."""
        self._check = self._check or Check.TEAR_DOWNS
        self._counts_any_leak = bool(waiting) or has_end_hooks
        self._waiting = len(teardowns.pending(session, ()))
        is_relevant = waiting or self._check is Check.TESTS
        self._watch([*waiting, *self._values()] if is_relevant else [])
        self._is_opaque &= bool(waiting)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: Any) -> Wrapper:
        yield
        is_own_process = self._check is Check.TESTS and not self._state.is_child
        if is_own_process and not isinstance(request.node, pytest.Item):
            self._watch(self._values())
            self._is_opaque = False

    def _values(self) -> list[Any]:
        results = (fixture.cached_result for fixture in self._state.wide_fixtures)
        return [result[0] for result in results if result]

    def _watch(self, roots: list[Any]) -> None:
        self._roots = roots
        self._before, self._is_opaque = outline(roots, self._state.tracker.owners)

    def _after_test(self, scope: Scope, session: pytest.Session) -> None:
        if self._check is None:
            return
        is_split = self._check is Check.TESTS
        now = outline(self._roots, self._state.tracker.owners)[0]
        has_changed = self._is_opaque or now != self._before
        has_changed |= scope.has_left_objects and (is_split or self._counts_any_leak)
        has_changed |= bool(scope.leaks) and self._counts_any_leak
        if self._state.is_child and self._state.runs_one_test:
            has_changed |= len(teardowns.pending(session, ())) > self._waiting
        if has_changed:
            self._channel.send(Unseen(self._check, scope.id))
            self._check, self._roots = None, []


def outline(
    roots: Iterable[Any], owners: Owners, most: int = _MOST_OBJECTS
) -> tuple[list[Any], bool]:
    """What can be reached from these, and whether some of it keeps its state out of sight."""
    parts: list[Any] = []
    seen: set[int] = set()
    waiting, is_opaque = deque(roots), False
    while waiting and len(parts) < most:
        value = waiting.popleft()
        kind = type(value)
        parts.append(repr(value) if kind is float else value if kind in _PLAIN else id(value))
        parts += [str(value)] if issubclass(kind, PurePath) else ()
        if kind in _PLAIN or id(value) in seen or kind.__module__.startswith(_NOT_ENTERED):
            continue
        seen.add(id(value))
        if kind is FunctionType:
            names = value.__code__.co_names if owners.is_own(value) else ()
            waiting += [*(value.__closure__ or ()), *map(value.__globals__.get, names)]
            waiting += value.__defaults__ or () if names else ()
        elif issubclass(kind, type):
            members = vars(value).items() if owners.is_own(value) else ()
            waiting += [m for name, m in members if name[:2] != "__" and not callable(m)]
        elif not issubclass(kind, ModuleType | CodeType | FrameType):
            namespace_of(value)  # Or its attributes would move once something asks for them.
            waiting += [inner for inner in gc.get_referents(value) if inner is not kind]
            native = (base for base in kind.__mro__ if base.__flags__ & _IMMUTABLE_TYPE)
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
                return is_small and crc32(vars(base)["tobytes"](value))
    return None
