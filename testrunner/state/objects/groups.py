"""Checks many watched objects at once."""

import sys
from collections.abc import Iterable
from operator import attrgetter
from types import ModuleType
from typing import Any

from testrunner.state.changes import Change
from testrunner.state.objects.holders import IMMUTABLE_TYPE
from testrunner.state.objects.versions import ManyVersions, Versions
from testrunner.state.objects.watched import Attributes, Gauge, Place, Watched
from testrunner.state.owners import defining_file, file_of, namespace_of
from testrunner.state.values import same

_VERSIONS_BATCH = 128  # Versions that are compared in one go.
_NOT_WATCHED = ("_pytest.", "pluggy.", "testrunner.", "importlib._bootstrap", "_frozen_importlib")
_live, _copy = attrgetter("live"), attrgetter("copy")


class Group:
    """Most checks find nothing, and for those the loops run in C."""

    def __init__(self, base: "Group | None" = None) -> None:
        """What its `base` watches is not added again. A fork's base lies in shared pages."""
        self.base = base
        self.entered: set[Watched] = set()  # Their members are watched too.
        self._by_id: dict[int, Watched] = {}  # By the id of the object that each watches.
        self.files: dict[str, str | None] = {}  # The file of each watched module.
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
        elif isinstance(watched, Gauge):
            self._gauges.append(watched)
        else:
            self._compared.append(watched)
        return watched

    def watcher(self, subject: object) -> Watched | None:
        found = self._by_id.get(id(subject))
        return self.base.watcher(subject) if self.base and not found else found

    def add_modules(self, names: Iterable[str]) -> None:
        for name in names:
            module = sys.modules.get(name)
            if not issubclass(type(module), ModuleType) or name.startswith(_NOT_WATCHED):
                continue
            self.files[name] = file = file_of(module)
            # A module is shown under its own name, and not under an alias such as `os.path`.
            own_name = namespace_of(module).get("__name__")
            shown = own_name if type(own_name) is str else name
            members = self.add(Attributes(module, Place(shown, "", file))).copy
            if "._" not in f".{name}":
                for key, value in members.items():
                    if is_mutable_class(value) and not str(key).startswith("_"):
                        self.add_class(value, f"{shown}.{key}")

    def add_class(self, cls: type, name: str) -> Watched:
        watched = self.watcher(cls)
        if not watched:
            watched = self.add(Attributes(cls, Place(name, "", defining_file(cls))))
            self._by_id[id(cls)] = watched
        return watched

    def absorb(self, other: "Group") -> None:
        for key, watched in other._by_id.items():
            self._by_id.setdefault(key, self.add(watched))
        self.entered |= other.entered
        self.files.update(other.files)

    def has_entered(self, watched: Watched) -> bool:
        return watched in self.entered or bool(self.base and self.base.has_entered(watched))

    def poll(self) -> list[Change]:
        """The changes in this group and in its bases."""
        return (self.base.poll() if self.base else []) + self.poll_own()

    def poll_own(self) -> list[Change]:
        suspects = list(self._gauges)
        for members, versions in self._batches:
            suspects += map(members.__getitem__, versions.moved())
        if not same(list(map(_copy, self._compared)), list(map(_live, self._compared))):
            suspects += [each for each in self._compared if not same(each.copy, each.live)]
        return [change for watched in suspects for change in watched.poll()]

    def seal(self) -> None:
        """From here on, changes to all that was added are seen."""
        # Memory is read faster in the order of its addresses.
        new = sorted(self._unbatched, key=lambda each: id(each.live))
        self._unbatched = []
        if len(new) > _VERSIONS_BATCH and "numpy.lib" in sys.modules:
            self._batches.append((new, ManyVersions(map(_live, new))))
        elif new and self._batches and len(self._batches[-1][0]) + len(new) <= _VERSIONS_BATCH:
            # Each batch costs a call in every poll, and a suite may have hundreds of lazy imports.
            members, versions = self._batches[-1]
            members += new
            versions.extend(Versions(map(_live, new)))
        else:
            parts = (
                new[start : start + _VERSIONS_BATCH]
                for start in range(0, len(new), _VERSIONS_BATCH)
            )
            self._batches += [(part, Versions(map(_live, part))) for part in parts]


def is_mutable_class(value: Any) -> bool:
    return issubclass(type(value), type) and not value.__flags__ & IMMUTABLE_TYPE
