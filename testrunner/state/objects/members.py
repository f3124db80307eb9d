"""Decides which members of the project's modules and classes are watched."""

import os
import sys
import threading
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from tempfile import gettempprefix
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from testrunner.model.units import Watch
from testrunner.state.objects.bookkeeping import is_spelled_in
from testrunner.state.objects.groups import Group, is_mutable_class
from testrunner.state.objects.holders import LRU_CACHE
from testrunner.state.objects.watched import (
    CONTAINERS,
    Attributes,
    Cache,
    Container,
    Directory,
    Lock,
    Place,
    Size,
    Watched,
)
from testrunner.state.owners import Owners, Side, defining_file, is_definition, namespace_of
from testrunner.support.wording import matches_any

_LARGEST_CONTAINER = 5000  # Of a larger one only the size is watched.
_DEEPEST = 3
_MOST_NESTED = 50  # The values of a longer container are not looked into.
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_TEMPORARY = os.sep + gettempprefix()


class Members:
    def __init__(self, group: Group, owners: Owners, listed: Sequence[str], watch: Watch) -> None:
        """Watchers are added to `group`. `listed` are the patterns of `restore_state`."""
        self._group = group
        self._owners = owners
        self._listed = listed
        self._takes_contents = watch is Watch.OBJECTS

    def enter_modules(self, files: list[tuple[str, str | None]]) -> None:
        """Modules come in the order their imports ended, to name a thing where it is defined."""
        tests = []
        for name, file in files:
            side = self._owners.side_of(file)
            if not side and not (self._listed and self._is_listed(name)):
                continue
            if watched := self._group.watcher(namespace_of(sys.modules.get(name))):
                if name.startswith("__") and file:
                    watched.place = Place(os.path.basename(file).removesuffix(".py"), "", file)
                self._enter(watched, 0)
                if side is Side.TESTS:
                    tests.append(watched)
        for watched in tests:
            if self._takes_contents:
                self._add_held_libraries(watched)
            if isinstance(watched, Attributes):
                watched.hold_values_weakly()
        self._group.seal()

    def _add_held_libraries(self, tests: Watched) -> None:
        """Watch the containers of the library modules that a test file has among its globals."""
        for module in (value for value in tests.live.values() if type(value) is ModuleType):
            watched = self._group.watcher(vars(module))
            if watched and module is not sys and not watched.is_own(self._owners):
                for name, value in watched.copy.items():
                    if type(value) in CONTAINERS:
                        self.add_member(watched.place, name, value, _DEEPEST)

    def _enter(self, watched: Watched, depth: int) -> None:
        if not self._group.has_entered(watched) and isinstance(watched, Attributes):
            self._group.entered.add(watched)
            watched.holds_all = bool(self._listed)
            for name, value in list(watched.live.items()):
                if type(name) is str:
                    self.add_member(watched.place, name, value, depth + 1)

    def add_member(self, holder: Place, name: str, value: Any, depth: int) -> None:
        if depth > _DEEPEST or name.startswith("__") or name in ("pytestmark", "_class_cleanups"):
            return
        kind = type(value)
        group = self._group
        if kind is FunctionType or kind is ModuleType:
            return
        is_item = name.startswith("[")
        word = holder.word if is_item else name
        place = Place(holder.name + ("" if is_item else ".") + name, word, holder.file)
        if is_mutable_class(value):
            watched = group.add_class(value, place.name)
            if self._owners.is_own(value) or self._is_listed(place.name):
                # It may first have been met in a module that only imports it.
                if not self._group.has_entered(watched) and watched.place.file == holder.file:
                    watched.place = replace(place, word="")
                self._enter(watched, depth - 1)
        elif group.watcher(value):
            return
        elif kind in CONTAINERS or kind in (LRU_CACHE, *_LOCKS) or issubclass(kind, str | PurePath):
            if self._takes_contents:
                self._add_contents(value, place, depth)
        elif kind in (SimpleNamespace, Namespace):
            self._enter(group.add(Attributes(value, place)), depth)
        elif kind.__dictoffset__ and not (is_definition(value) or issubclass(kind, ModuleType)):
            self._add_object(value, replace(place, file=defining_file(value)), depth)

    def _add_contents(self, value: Any, place: Place, depth: int) -> None:
        if type(value) in CONTAINERS:
            self._add_container(value, place, depth)
        elif type(value) is LRU_CACHE:
            self._group.add(Cache(value, place))
        elif type(value) in _LOCKS:
            self._group.add(Lock(value, place))
        elif _TEMPORARY in str(value) and os.path.isdir(value):
            self._group.add(Directory(value, place))

    def _add_object(self, value: object, place: Place, depth: int) -> None:
        if self._owners.side_of(place.file) is not Side.LIBRARY or self._is_listed(place.name):
            self._enter(self._group.add(Attributes(value, place)), depth)
        # An object that manages its attributes itself may keep anything in them.
        elif depth == 1 and type(value).__setattr__ is object.__setattr__:
            self._group.add(Attributes(value, place))

    def _is_listed(self, holder: str) -> bool:
        return any(pattern.startswith(f"{holder}.") for pattern in self._listed)

    def _add_container(self, value: Any, place: Place, depth: int) -> None:
        if len(value) > _LARGEST_CONTAINER and not matches_any(place.name, self._listed):
            self._group.add(Size(value, place))
            return
        self._group.add(Container(value, place))
        if isinstance(value, dict) and len(value) <= _MOST_NESTED:
            for key, inner in list(value.items()):
                if type(key) is str and type(inner) in CONTAINERS:
                    # A key that only exists at run time may be a secret.
                    shown = repr(key) if is_spelled_in(place.file, key) else "..."
                    self.add_member(place, f"[{shown}]", inner, depth + 1)
