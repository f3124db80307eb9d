"""Notices who asks whether it is in one of xdist's workers, while a session starts and collects.

The answer would be wrong in a fork of that session, so each slot then gets a session of its own.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import pytest

_NEUTRAL = sys.stdlib_module_names | {"_pytest", "pytest", "xdist", "testrunner"}


class Askers:
    def __init__(self) -> None:
        self.first = ""  # The name of its module.
        self._patches = patches = ExitStack()
        for kind, name in (
            (pytest.Config, "workerinput"),
            (argparse.Namespace, "dist"),
            (argparse.Namespace, "numprocesses"),
        ):
            setattr(kind, name, _Noticed(name, self._note))
            patches.callback(delattr, kind, name)
        patches.enter_context(self._noticing(type(os.environ), "__getitem__", "PYTEST_XDIST_"))
        patches.enter_context(self._noticing(pytest.PytestPluginManager, "get_plugin", "dsession"))

    def close(self) -> None:
        self._patches.close()

    @contextmanager
    def _noticing(self, kind: type, name: str, prefix: str) -> Iterator[None]:
        """Calls of a method whose argument begins so."""
        real, is_own = getattr(kind, name), name in vars(kind)

        def method(owner: object, name: object) -> Any:
            if type(name) is str and name.startswith(prefix):
                self._note()
            return real(owner, name)

        setattr(kind, name, method)
        yield
        if is_own:
            setattr(kind, name, real)
        else:
            delattr(kind, name)

    def _note(self) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and not self.first:
            module = str(frame.f_globals.get("__name__"))
            # argparse reads every option, and so does whoever copies all variables.
            is_copy = frame.f_code.co_name in ("__iter__", "copy")
            if module == "argparse" or module.startswith(("pluggy", "testrunner.")) or is_copy:
                return
            if module.partition(".")[0] not in _NEUTRAL:
                self.first = module
            frame = frame.f_back


class _Noticed:
    """An attribute of a class's instances. Whoever reads it gets the real thing."""

    def __init__(self, name: str, note: Callable[[], object]) -> None:
        self._name, self._note = name, note

    def __get__(self, owner: object, kind: type) -> Any:
        self._note()
        if owner is None or self._name not in vars(owner):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {self._name!r}")
        return vars(owner)[self._name]

    def __set__(self, owner: object, value: object) -> None:
        vars(owner)[self._name] = value

    def __delete__(self, owner: object) -> None:
        del vars(owner)[self._name]
