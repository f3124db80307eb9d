"""Decides what to watch, and checks many things at once.

Every module is watched, and the public classes of the public ones, since a test may patch any.
In the project and its tests, so are all classes, and the containers and objects that they hold.
"""

import os
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import PurePath
from tempfile import gettempprefix
from types import ModuleType, SimpleNamespace
from typing import Any

from testrunner.state.changes import Change
from testrunner.state.objects.bookkeeping import is_spelled_in
from testrunner.state.objects.holders import IMMUTABLE_TYPE, LRU_CACHE
from testrunner.state.objects.versions import ManyVersions, Versions
from testrunner.state.objects.watched import (
    CONTAINERS,
    Attributes,
    Cache,
    Container,
    Directory,
    Gauge,
    LoadedModules,
    Lock,
    Place,
    Size,
    Watched,
)
from testrunner.state.owners import (
    Owners,
    Side,
    defining_file,
    file_of,
    is_definition,
    namespace_of,
)
from testrunner.state.values import same
from testrunner.support.wording import matches_any

_BATCH = 128  # Versions that are compared in one go.
_PART = 32  # The same for contents, once some have changed.
_LARGEST_CONTAINER = 5000  # Of a larger one only the size is watched.
_DEEPEST = 3
_MOST_NESTED = 50  # The values of a longer container are not looked into.
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_TEMPORARY = os.sep + gettempprefix()
_NOT_WATCHED = ("_pytest.", "pluggy.", "testrunner.", "importlib._bootstrap", "_frozen_importlib")
_live, _copy = attrgetter("live"), attrgetter("copy")


class _Group:
    """Most checks find nothing, and for those the loops run in C."""

    def __init__(self, base: "_Group | None" = None) -> None:
        """`base` is a fork server's or a host's. To copy or free it would copy its pages."""
        self._base = base
        self._by_id: dict[int, Watched] = {}  # By that of what each looks at.
        self.files: dict[str, str | None] = {}  # Of the modules among them.
        self._batches: list[tuple[list[Watched], Versions]] = []
        self._unbatched: list[Watched] = []
        self._compared: list[Watched] = []
        self._gauges: list[Watched] = []

    def add(self, watched: Watched) -> Watched:
        if known := self.watcher(watched.live):
            return known
        self._by_id[id(watched.live)] = watched
        if watched.has_version:
            self._unbatched.append(watched)
        else:
            (self._gauges if isinstance(watched, Gauge) else self._compared).append(watched)
        return watched

    def watcher(self, subject: object) -> Watched | None:
        found = self._by_id.get(id(subject))
        return self._base.watcher(subject) if self._base and not found else found

    def add_modules(self, names: Iterable[str]) -> None:
        for name in names:
            module = sys.modules.get(name)
            if not issubclass(type(module), ModuleType) or name.startswith(_NOT_WATCHED):
                continue
            self.files[name] = file = file_of(module)
            # Not under the name of `os.path`, or of another that stands for it.
            own_name = namespace_of(module).get("__name__")
            shown = own_name if type(own_name) is str else name
            members = self.add(Attributes(module, Place(shown, "", file))).copy
            if "._" not in f".{name}":
                for key, value in members.items():
                    if _is_mutable_class(value) and not str(key).startswith("_"):
                        self.add_class(value, f"{shown}.{key}")

    def add_class(self, cls: type, name: str) -> Watched:
        if not (watched := self.watcher(cls)):
            watched = self.add(Attributes(cls, Place(name, "", defining_file(cls))))
            self._by_id[id(cls)] = watched
        return watched

    def poll(self) -> list[Change]:
        suspects = list(self._gauges)
        for members, versions in self._batches:
            suspects += map(members.__getitem__, versions.moved())
        if not _are_same(self._compared):
            parts = (self._compared[n : n + _PART] for n in range(0, len(self._compared), _PART))
            unlike = (watched for part in parts if not _are_same(part) for watched in part)
            suspects += [watched for watched in unlike if not same(watched.live, watched.copy)]
        changes = [change for watched in suspects for change in watched.poll()]
        return self._base.poll() + changes if self._base else changes

    def seal(self) -> None:
        """From here on, changes to all that was added are seen."""
        new, self._unbatched = self._unbatched, []
        if len(new) > _BATCH and "numpy.lib" in sys.modules:
            self._batches.append((new, ManyVersions(map(_live, new))))
        else:
            parts = (new[start : start + _BATCH] for start in range(0, len(new), _BATCH))
            self._batches += [(part, Versions(map(_live, part))) for part in parts]


def _are_same(watchers: list[Watched]) -> bool:
    return same(list(map(_live, watchers)), list(map(_copy, watchers)))


def _is_mutable_class(value: Any) -> bool:
    return issubclass(type(value), type) and not value.__flags__ & IMMUTABLE_TYPE


_inherited = _Group()


def watch_loaded_modules() -> None:
    """There are thousands, so a fork server calls this for its workers."""
    _inherited.add_modules([name for name in list(sys.modules) if name != "__main__"])
    _inherited.seal()


class Namespaces:
    _of_the_host: "Namespaces | None" = None

    def __init__(
        self, owners: Owners, listed: Sequence[str], is_on: bool, is_host: bool = False
    ) -> None:
        """`listed` are the patterns of `restore_state`.

        A host does for its workers the part that is about neither a test file nor a conftest.
        """
        self._owners = owners
        self._listed = listed
        host = self._of_the_host
        if host is None or not is_on or host._listed != listed:
            host = Namespaces._of_the_host = None
        base = host._group if host else _inherited
        self._group: _Group = _Group(base if is_on else None)
        self._entered: set[Watched] = set()
        self._entered_by_host: set[Watched] = host._entered if host else set()
        self._modules = LoadedModules()
        self._has_own_changed = False
        if not is_on:
            return
        if not is_host:
            self._group.add(self._modules)
        changes, known = self.poll(), base.files
        new = (name for name in self._modules.copy if name not in known)
        tests = owners.test_files if is_host else ()
        self._group.add_modules([name for name in new if file_of(sys.modules[name]) not in tests])
        # The host has entered the project's, but could not tell which of them hold tests.
        unseen = host._own_files if host else known
        self._enter_modules([*unseen.items(), *self._group.files.items()])
        self.follow(changes)
        if is_host:
            self._group.files = files = {**known, **self._group.files}
            self._own_files: dict[str, str | None] = {
                n: f for n, f in files.items() if owners.side_of(f)
            }
            self._entered |= self._entered_by_host
            Namespaces._of_the_host = self

    def poll(self) -> list[Change]:
        changes = self._group.poll()
        if changes and not self._has_own_changed:
            self._has_own_changed = any(change.source.is_own(self._owners) for change in changes)
        return changes

    def release(self) -> None:
        """What was put into the project's modules has to be finalised at exit."""
        if self._has_own_changed:
            Namespaces._of_the_host = None

    def follow(self, changes: Iterable[Change]) -> None:
        """Watch what these have brought, which is here to stay."""
        loaded = []
        for change in changes:
            source, key = change.source, str(change.key)
            if source is self._modules:
                loaded.append(key)
            elif isinstance(source, Attributes) and self._has_entered(source):
                self._add_member(source.place, key, source.live.get(key), 1)
        if loaded:
            self._group.add_modules(loaded)
            self._enter_modules([(name, self._group.files.get(name)) for name in loaded])
        self._group.seal()

    def _enter_modules(self, files: list[tuple[str, str | None]]) -> None:
        """In the order in which their imports ended, so a thing is named where it is defined."""
        tests = []
        for name, file in files:
            side = self._owners.side_of(file)
            if not side and not (self._listed and self._is_listed(name)):
                continue
            if watched := self._group.watcher(namespace_of(sys.modules.get(name))):
                if name.startswith("__") and file:
                    watched.place = Place(os.path.basename(file).removesuffix(".py"), "", file)
                self._enter(watched, 0)
                tests += [watched] if side is Side.TESTS else []
        for watched in tests:
            self._add_held_libraries(watched)
        self._group.seal()

    def _add_held_libraries(self, tests: Watched) -> None:
        """The tables of the modules that a test file has at hand."""
        for module in (value for value in tests.live.values() if type(value) is ModuleType):
            watched = self._group.watcher(vars(module))
            if watched and module is not sys and not watched.is_own(self._owners):
                for name, value in watched.copy.items():
                    if type(value) in CONTAINERS:
                        self._add_member(watched.place, name, value, _DEEPEST)
        if isinstance(tests, Attributes):
            tests.let_go()

    def _has_entered(self, watched: Watched) -> bool:
        return watched in self._entered or watched in self._entered_by_host

    def _enter(self, watched: Watched, depth: int) -> None:
        if not self._has_entered(watched) and isinstance(watched, Attributes):
            self._entered.add(watched)
            watched.holds_all = bool(self._listed)
            for name, value in list(watched.live.items()):
                if type(name) is str:
                    self._add_member(watched.place, name, value, depth + 1)

    def _add_member(self, holder: Place, name: str, value: Any, depth: int) -> None:
        if depth > _DEEPEST or name.startswith("__") or name in ("pytestmark", "_class_cleanups"):
            return
        kind, group = type(value), self._group
        is_item = name.startswith("[")
        word = holder.word if is_item else name
        place = Place(holder.name + ("" if is_item else ".") + name, word, holder.file)
        if _is_mutable_class(value):
            watched = group.add_class(value, place.name)
            if self._owners.is_own(value) or self._is_listed(place.name):
                # It may first have been met in a module that only imports it.
                if not self._has_entered(watched) and watched.place.file == holder.file:
                    watched.place = replace(place, word="")
                self._enter(watched, depth - 1)
        elif group.watcher(value):
            return
        elif kind in CONTAINERS:
            self._add_container(value, place, depth)
        elif kind is LRU_CACHE:
            group.add(Cache(value, place))
        elif kind in _LOCKS:
            group.add(Lock(value, place))
        elif issubclass(kind, str | PurePath):
            if _TEMPORARY in str(value) and os.path.isdir(value):
                group.add(Directory(value, place))
        elif kind in (SimpleNamespace, Namespace):
            self._enter(group.add(Attributes(value, place)), depth)
        elif kind.__dictoffset__ and not (is_definition(value) or issubclass(kind, ModuleType)):
            self._add_object(value, replace(place, file=defining_file(value)), depth)

    def _add_object(self, value: object, place: Place, depth: int) -> None:
        if self._owners.side_of(place.file) is not Side.LIBRARY or self._is_listed(place.name):
            self._enter(self._group.add(Attributes(value, place)), depth)
        # One that manages its attributes itself may keep anything in them.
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
                    self._add_member(place, f"[{shown}]", inner, depth + 1)
