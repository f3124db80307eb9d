"""Whose code a file or a value is: the tests', the project's or a library's."""

import os
import sys
from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import testrunner
from testrunner.support.source.ownership import is_project_file

_RUNNER = os.path.dirname(testrunner.__file__)


class Side(IntEnum):
    LIBRARY = 0
    PROJECT = 1
    TESTS = 2


def namespace_of(owner: object) -> dict[str, Any]:
    """An object's `__dict__`, read without waking a lazy module or a proxy."""
    try:
        found = object.__getattribute__(owner, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def file_of(module: object) -> str | None:
    file = namespace_of(module).get("__file__")
    return file if type(file) is str else None


def defining_file(value: Any) -> str | None:
    """The file of a function, a class or a module. For anything else, that of its class."""
    kind = type(value)
    if kind is FunctionType:
        return str(value.__code__.co_filename)
    if kind in (MethodType, classmethod, staticmethod):
        return defining_file(value.__func__)
    if kind in (partial, property):
        return defining_file(value.func if kind is partial else value.fget)
    if kind is ModuleType:
        return file_of(value)
    module = getattr(value if issubclass(kind, type) else kind, "__module__", None)
    return file_of(sys.modules.get(module)) if type(module) is str else None


def is_definition(value: object) -> bool:
    wrappers = (MethodType, classmethod, staticmethod, partial, property)
    return issubclass(type(value), (type, FunctionType, *wrappers))


def is_mock(value: object) -> bool:
    if type(value) is FunctionType:
        value = value.__dict__.get("mock")  # As `create_autospec` makes them.
    return any(base.__name__ == "NonCallableMock" for base in type(value).__mro__)


class Owners:
    def __init__(self, root: str, test_files: Iterable[str]) -> None:
        """`test_files` are those that pytest has collected or loaded as a conftest."""
        self.test_files = tuple(test_files)
        self._root = os.path.join(root, "")
        # A checkout of torch holds torch itself.
        packages = (_RUNNER, os.path.dirname(file_of(sys.modules.get("torch")) or _RUNNER))
        self._libraries = tuple(os.path.join(p, "") for p in packages if p.startswith(self._root))
        self._sides: dict[str | None, Side] = {None: Side.LIBRARY}
        self._sides.update(dict.fromkeys(self.test_files, Side.TESTS))

    def side_of(self, file: str | None) -> Side:
        if file and file.startswith(self._root) and file not in self._sides:
            is_own = is_project_file(file, self._root) and not file.startswith(self._libraries)
            self._sides[file] = Side.PROJECT if is_own else Side.LIBRARY
        return self._sides.get(file, Side.LIBRARY)

    def maker_of(self, value: object) -> Side:
        return Side.TESTS if is_mock(value) else self.side_of(defining_file(value))

    def is_own(self, value: object) -> bool:
        return self.maker_of(value) is not Side.LIBRARY

    def is_patch(self, value: object) -> bool:
        """Whether the value is a mock, or a function or class that a test file defines."""
        return is_mock(value) or (is_definition(value) and self.maker_of(value) is Side.TESTS)
