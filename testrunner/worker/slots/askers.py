"""Notices who asks whether it is in one of xdist's workers, while a session starts and collects.

The answer would be wrong in a fork of that session, so each slot then gets a session of its own.
"""

import argparse
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import pytest

_IGNORED_PACKAGES = sys.stdlib_module_names | {"_pytest", "pytest", "xdist", "testrunner"}


class WorkerQueryWatcher:
    def __init__(self) -> None:
        self.first_asker = ""  # The name of the first module that has asked.
        self._patches = pytest.MonkeyPatch()
        for kind, name in (
            (pytest.Config, "workerinput"),
            (argparse.Namespace, "dist"),
            (argparse.Namespace, "numprocesses"),
        ):
            self._patches.setattr(kind, name, _WatchedAttribute(name, self._note), raising=False)
        for owner, method, prefix in (
            (type(os.environ), "__getitem__", "PYTEST_XDIST_"),
            (pytest.PytestPluginManager, "get_plugin", "dsession"),
        ):
            self._patches.setattr(owner, method, self._watching(getattr(owner, method), prefix))

    def close(self) -> None:
        self._patches.undo()

    def _watching(self, real: Callable[..., Any], prefix: str) -> Callable[..., Any]:
        """Wraps a method, so that each call whose argument begins with `prefix` is noted."""

        def method(owner: object, name: object) -> Any:
            if type(name) is str and name.startswith(prefix):
                self._note()
            return real(owner, name)

        return method

    def _note(self) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and not self.first_asker:
            module = str(frame.f_globals.get("__name__"))
            # argparse reads every option, and so does whoever copies all variables.
            is_copy = frame.f_code.co_name in ("__iter__", "copy")
            if module == "argparse" or module.startswith(("pluggy.", "testrunner.")) or is_copy:
                return
            if module.partition(".")[0] not in _IGNORED_PACKAGES:
                self.first_asker = module
            frame = frame.f_back


class _WatchedAttribute:
    """A descriptor that notes each read of an instance attribute, and gives the real value."""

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
