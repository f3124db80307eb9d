"""Decides what to watch, and checks many things at once.

The near set is checked around every test: the tests' own modules, whatever their code writes to by
name, and as much of the project as fits a budget. The wide set, checked around each class, has the
rest of the project and torch's public namespaces.
"""

import os
import sys
import threading
from argparse import Namespace
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cache, lru_cache
from operator import attrgetter
from pathlib import PurePath
from tempfile import gettempprefix
from types import ModuleType, SimpleNamespace
from typing import Any

from testrunner.state.bookkeeping import is_named_like_a_cache
from testrunner.state.changes import Change
from testrunner.state.evidence import Evidence, Side, file_of, namespace_of
from testrunner.state.values import same
from testrunner.state.watched import (
    CONTAINERS,
    Attributes,
    Cache,
    Container,
    Directory,
    Gauge,
    LoadedModules,
    Lock,
    Place,
    Watched,
)

_NEAR_BUDGET = 5000  # In entries compared, which take about 10 ns each.
_LARGEST_CONTAINER = 100_000
_DEEPEST = 3
_MOST_NESTED = 50  # The values of a longer container are not looked into.
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LRU_CACHE = type(lru_cache(len))
_PATHS = (
    str,
    *PurePath.__subclasses__(),
    *(c for b in PurePath.__subclasses__() for c in b.__subclasses__()),
)
_TEMPORARY = os.sep + gettempprefix()
# These have named states, or belong to pytest's capturing.
_NOT_WATCHED = {"sys.path", "sys.argv", "sys.modules", "sys.meta_path", "sys.path_hooks"}

_version = attrgetter("value")
_live, _copy = attrgetter("live"), attrgetter("copy")


class _Group:
    """Most checks find nothing, and for those the loops run in C."""

    def __init__(self) -> None:
        self.cost = 0
        self._versioned: list[Watched] = []
        self._cells: list[Any] = []
        self._versions: list[int] = []
        self._compared: list[Watched] = []
        self._gauges: list[Watched] = []

    def add(self, watched: Watched) -> None:
        self.cost += watched.cost
        if watched.cell is not None:
            self._versioned.append(watched)
            self._cells.append(watched.cell)
            self._versions.append(watched.cell.value)
        else:
            (self._gauges if isinstance(watched, Gauge) else self._compared).append(watched)

    def poll(self) -> list[Change]:
        suspects = list(self._gauges)
        versions, old = list(map(_version, self._cells)), self._versions
        if versions != old:
            self._versions = versions
            suspects += [
                w for w, a, b in zip(self._versioned, versions, old, strict=True) if a != b
            ]
        if not same(list(map(_live, self._compared)), list(map(_copy, self._compared))):
            suspects += [w for w in self._compared if not same(w.live, w.copy)]
        return [change for watched in suspects for change in watched.poll()]


class _TorchNamespaces:
    def __init__(self) -> None:
        self.group = _Group()
        self.by_id: dict[int, Watched] = {}
        self.files: dict[str, str] = {}  # Of all the modules that were loaded at the start.

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            if (name == "torch" or name.startswith("torch.")) and "._" not in name:
                module = sys.modules.get(name)
                if issubclass(type(module), ModuleType) and id(module) not in self.by_id:
                    self._add(module, name)
                    for key, value in namespace_of(module).items():
                        if issubclass(type(value), type) and _is_torchs_public(key, value):
                            self._add(value, f"{name}.{key}")

    def _add(self, owner: object, name: str) -> None:
        if id(owner) not in self.by_id:
            self.by_id[id(owner)] = watched = Attributes(owner, Place(name, "", Side.LIBRARY, None))
            self.group.add(watched)


def _is_torchs_public(name: str, cls: type) -> bool:
    return not name.startswith("_") and str(getattr(cls, "__module__", "")).startswith("torch")


@cache
def torch_namespaces() -> _TorchNamespaces:
    """There are thousands, so a fork server calls this for its workers."""
    found = _TorchNamespaces()
    found.add(list(sys.modules))
    found.files = {name: file_of(module) or "" for name, module in list(sys.modules.items())}
    return found


class Namespaces:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._torch = torch_namespaces()
        self._near, self._wide = _Group(), _Group()
        self._by_id: dict[int, Watched] = {}
        self._near_ids: set[int] = set()
        self._unresolved: list[tuple[dict[str, Any], str, str | None]] = []
        self._modules = LoadedModules()
        self._near.add(self._modules)
        known = self._torch.files
        self._add_modules(
            [
                n
                for n in list(sys.modules)
                if n not in known or n == "__main__" or evidence.may_own(known[n])
            ]
        )
        self.poll_wide()

    def poll_near(self) -> list[Change]:
        return self._near.poll()

    def poll_wide(self) -> list[Change]:
        return [*self._wide.poll(), *self._torch.group.poll()]

    def follow(self, changes: Iterable[Change]) -> None:
        """Watch what these have brought, which is here to stay."""
        loaded = []
        for change in changes:
            source = change.source
            if source is self._modules:
                loaded.append(str(change.key))
            elif isinstance(source, Attributes) and source.place.side is not Side.LIBRARY:
                self._add_member(source.place, str(change.key), change.after, 1)
        if loaded:
            self._add_modules(loaded)

    def keep_near(self, watched: Watched) -> None:
        """Being in both groups does no harm, since whichever asks first gets the change."""
        if id(watched) not in self._near_ids:
            self._near_ids.add(id(watched))
            self._near.add(watched)

    def _add_modules(self, names: list[str]) -> None:
        self._torch.add(names)
        evidence, own = self._evidence, []
        for name in names:
            module = sys.modules.get(name)
            if id(module) not in self._torch.by_id and (side := evidence.side_of(file_of(module))):
                own.append((side, name, module))
        for side, name, module in sorted(own, key=lambda entry: -entry[0]):
            file = file_of(module) or ""
            if id(module) not in self._by_id:
                shown = os.path.basename(file).removesuffix(".py") if name[:2] == "__" else name
                self._add_owner(module, Place(shown, "", side, file), 0, evidence.released(file))
                space = namespace_of(module)
                self._unresolved += [(space, *write) for write in evidence.add_file(file)]
        self._unresolved = [write for write in self._unresolved if not self._add_target(*write)]

    def _add_owner(
        self, owner: object, place: Place, depth: int, unheld: Collection[str] = ()
    ) -> None:
        watched = self._add(owner, Attributes(owner, place, unheld))
        for name, value in watched.copy.items():
            if type(name) is str:
                self._add_member(place, name, value, depth + 1)

    def _add_member(self, holder: Place, name: str, value: Any, depth: int) -> None:
        kind = type(value)
        if (
            depth > _DEEPEST
            or id(value) in self._by_id
            or name.startswith("__")
            or name in ("pytestmark", "_class_cleanups")
        ):
            return
        is_item = name.startswith("[")
        word = holder.word if is_item else name
        place = Place(holder.name + ("" if is_item else ".") + name, word, holder.side, holder.file)
        if kind in CONTAINERS:
            self._add_container(value, place, depth)
        elif kind is _LRU_CACHE:
            self._add(value, Cache(value, place))
        elif kind in _LOCKS:
            self._add(value, Lock(value, place))
        elif kind in _PATHS:
            if holder.side is Side.TESTS and _TEMPORARY in str(value) and os.path.isdir(value):
                self._add(value, Directory(value, place))
        elif issubclass(kind, type):
            # An imported class is watched where it is defined.
            if file_of(sys.modules.get(getattr(value, "__module__", ""))) == holder.file:
                self._add_owner(value, place, depth - 1)
        elif kind in (SimpleNamespace, Namespace) or self._is_projects_object(value):
            self._add_owner(value, place, depth)

    def _is_projects_object(self, value: object) -> bool:
        return (
            not callable(value)
            and type(value) is not ModuleType
            and self._evidence.is_own(type(value))
            and bool(namespace_of(value))
        )

    def _add_container(self, value: Any, place: Place, depth: int) -> None:
        if is_named_like_a_cache(place.word) or len(value) > _LARGEST_CONTAINER:
            self._add(value, Cache(value, place))
            return
        self._add(value, Container(value, place))
        if isinstance(value, dict) and len(value) <= _MOST_NESTED:
            for key, inner in list(value.items()):
                if type(key) is str and type(inner) in CONTAINERS:
                    self._add_member(place, f"[{key!r}]", inner, depth + 1)

    def _add(self, subject: object, watched: Watched) -> Watched:
        self._by_id[id(subject)] = watched
        if self._near.cost + watched.cost <= _NEAR_BUDGET:
            self.keep_near(watched)
        else:
            self._wide.add(watched)
        return watched

    def _add_target(self, space: dict[str, Any], dotted: str, attribute: str | None) -> bool:
        """Returns False if the name may yet come to mean something."""
        first, *rest = dotted.split(".")
        subject = space[first] if first in space else sys.modules.get(first)
        for part in rest:
            members = vars(subject) if issubclass(type(subject), type) else namespace_of(subject)
            subject = members.get(part)
        if subject is None:
            return False
        watched = self._by_id.get(id(subject)) or self._torch.by_id.get(id(subject))
        if watched is None and dotted not in _NOT_WATCHED:
            place = Place(dotted, dotted.rpartition(".")[2], Side.LIBRARY, None)
            if attribute is None and type(subject) in CONTAINERS:
                watched = self._by_id[id(subject)] = Container(subject, place)
            elif attribute is not None and _has_plain_attributes(subject):
                watched = self._by_id[id(subject)] = Attributes(subject, place)
        if watched is not None:
            watched.poll()  # It may have been far, and what it has missed is nobody's leak.
            # A module's own helpers write to its globals too, and its bookkeeping tells them apart.
            watched.is_target |= watched.place.file != space.get("__file__")
            if attribute and isinstance(watched, Attributes):
                watched.targets.add(attribute)
                self._add_replaceable(watched, attribute)
            if watched.cost < _NEAR_BUDGET:
                self.keep_near(watched)
        return True

    def _add_replaceable(self, holder: Attributes, name: str) -> None:
        """Putting back a container that was swapped out must not bring what the test put in it."""
        value = holder.live.get(name)
        if type(value) in CONTAINERS and len(value) < _NEAR_BUDGET:
            place = replace(holder.place, name=f"{holder.place.name}.{name}", word=name)
            watched = self._by_id.setdefault(id(value), Container(value, place))
            if isinstance(watched, Container):
                watched.holder = (holder.live, name)
                self.keep_near(watched)


def _has_plain_attributes(subject: object) -> bool:
    """Modules and classes; and objects, unless they manage their attributes themselves."""
    kind = type(subject)
    if kind is ModuleType or issubclass(kind, type):
        return True
    return kind.__setattr__ is object.__setattr__ and bool(namespace_of(subject))
