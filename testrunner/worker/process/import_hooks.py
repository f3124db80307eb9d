"""Hooks that run when a module is imported, and do not import it themselves."""

import copy
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Loader:
    """Stands in for a loader, and is like it in all but executing the module."""

    def __init__(self, real: Any, execute: Callable[[ModuleType], None]) -> None:
        self._real = real
        self.exec_module = execute

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def executing_with(spec: ModuleSpec, execute: Callable[[ModuleType], None]) -> ModuleSpec:
    """Return a copy of `spec` whose import calls `execute` instead of the module's code."""
    replacement = copy.copy(spec)
    loader: Any = _Loader(spec.loader, execute)
    replacement.loader = loader
    return replacement


class Finder:
    """A `sys.meta_path` entry for the modules with these names."""

    def __init__(self, names: Container[str], wrap: Callable[[ModuleSpec], ModuleSpec]) -> None:
        self._names = names
        self._wrap = wrap
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                return self._wrap(spec) if spec.loader else spec
        return None


def after_import(
    name: str, callback: Callable[[Any], object], before: Callable[[], object] | None = None
) -> None:
    """Call `callback` with the module as soon as it is loaded, which may be now."""
    if name in sys.modules:
        callback(sys.modules[name])
        return

    @contextmanager
    def around() -> Iterator[None]:
        if before is not None:
            before()
        yield
        callback(sys.modules[name])

    during_import(name, around)


def during_import(name: str, around: Callable[[], AbstractContextManager[object]]) -> None:
    """Have the module's code run inside that context, until it has been imported once."""

    def wrap(spec: ModuleSpec) -> ModuleSpec:
        def execute(module: ModuleType) -> None:
            assert spec.loader is not None
            module.__loader__ = replacement.loader = spec.loader
            with around():
                spec.loader.exec_module(module)
                finder.remove()

        replacement = executing_with(spec, execute)
        return replacement

    finder = Finder({name}, wrap)
