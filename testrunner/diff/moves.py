"""Recognises a test under a new id, by its name and its place. In doubt, it finds no match."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

from testrunner.ids import TestId, without_parameters

# PyTorch makes a class for each of these, besides the jobs' own devices.
_DEVICES = ("cpu", "cuda", "hpu", "lazy", "meta", "mps", "mtia", "xla", "xpu")
_ANY_BACKEND = "PRIVATEUSE1"  # It ends the names of classes on a backend of a vendor's.
_LEAST_MOVED_TOGETHER = 2

Scope = tuple[str, str]  # A file, and a class without its device.


@dataclass(frozen=True, slots=True)
class _Test:
    id: str
    scope: Scope
    names: tuple[str, ...]  # Its own name, and then those that it may have had before.

    @property
    def file(self) -> str:
        return self.scope[0]

    @property
    def owner(self) -> str:
        return self.scope[1]


_Places = Callable[[_Test], Iterable[Hashable]]
_Matches = dict[_Test, list[_Test]]


@dataclass
class Moves:
    successors: dict[str, tuple[str, ...]]  # Maps an old id to its new ones.
    doubts: dict[str, str]  # For an old id without successors, a new one that it may have become.


def find_moves(gone: Collection[str], fresh: Collection[str], devices: Iterable[str]) -> Moves:
    """`gone` are the ids that only the old side has, and `fresh` those of only the new one."""
    known = tuple(dict.fromkeys((*_DEVICES, *devices)))
    matcher = _Matcher(
        [_parse(test_id, known) for test_id in sorted(gone)],
        [_parse(test_id, known) for test_id in sorted(fresh)],
    )
    matcher.match_by(lambda test: [test.scope])
    matcher.match_by(lambda test: [test.file])
    matcher.match_by(lambda test: [(test.file.rpartition("/")[2], test.owner)])
    matcher.match_by(lambda test: [test.owner])
    matcher.match_extended_class_names()
    matcher.match_moved_together()
    matcher.follow_classmates()
    return matcher.moves()


class _Matcher:
    """Each step looks only at the tests that the steps before it have left."""

    def __init__(self, gone: list[_Test], fresh: list[_Test]) -> None:
        self._gone = gone
        self._fresh = fresh
        self._matches: _Matches = {}

    def match_by(self, places: _Places) -> None:
        self._take(self._unique(places, places))

    def match_extended_class_names(self) -> None:
        """Matches moves like `TestNN` to `TestNNDevice`, where names alone are ambiguous."""

        def beginnings(test: _Test) -> list[Scope]:
            ends = (word.start() for word in re.finditer("[A-Z_]", test.owner))
            return [(test.file, test.owner[:end]) for end in ends if end]

        self._take(self._unique(lambda test: [test.scope], beginnings))

    def match_moved_together(self) -> None:
        """Matches groups across both class and file, where one name in common may be chance."""
        matches = self._unique(lambda _: [None], lambda _: [None])
        routes = {(old.scope, new[0].scope, _function(old)) for old, new in matches.items()}
        counts = Counter((origin, target) for origin, target, _ in routes)
        self._take(
            {
                old: new
                for old, new in matches.items()
                if counts[old.scope, new[0].scope] >= _LEAST_MOVED_TOGETHER
            }
        )

    def follow_classmates(self) -> None:
        targets: defaultdict[Scope, set[Scope]] = defaultdict(set)
        for old, new in self._matches.items():
            targets[old.scope].add(new[0].scope)
        self._take(self._unique(lambda test: targets[test.scope], lambda test: [test.scope]))

    def moves(self) -> Moves:
        namesakes = {name: test.id for test in reversed(self._fresh) for name in test.names}
        return Moves(
            {old.id: tuple(test.id for test in new) for old, new in self._matches.items()},
            {old.id: namesakes[old.names[0]] for old in self._gone if old.names[0] in namesakes},
        )

    def _unique(self, old_places: _Places, new_places: _Places) -> _Matches:
        """Pairs tests that share a name and a place, where each has only one class to go with."""
        origins: defaultdict[Hashable, set[Scope]] = defaultdict(set)
        for old in self._gone:
            for place in old_places(old):
                origins[place, old.names[0]].add(old.scope)
        candidates: defaultdict[Hashable, list[_Test]] = defaultdict(list)
        contested: set[_Test] = set()
        for new in self._fresh:
            keys = [(place, name) for place in new_places(new) for name in new.names]
            keys = [key for key in keys if key in origins]
            for key in keys:
                candidates[key].append(new)
            is_shared = any(len(origins[key]) > 1 for key in keys)
            if is_shared or len({scope for key in keys for scope in origins[key]}) > 1:
                contested.add(new)
        matches = {}
        for old in self._gone:
            keys = [(place, old.names[0]) for place in old_places(old)]
            if any(len(origins[key]) > 1 for key in keys):
                continue
            found = [new for key in keys for new in candidates.get(key, ())]
            if len({new.scope for new in found}) == 1 and contested.isdisjoint(found):
                matches[old] = found
        return matches

    def _take(self, matches: _Matches) -> None:
        self._matches.update(matches)
        taken = {new for found in matches.values() for new in found}
        self._gone = [test for test in self._gone if test not in matches]
        self._fresh = [test for test in self._fresh if test not in taken]


def _function(test: _Test) -> str:
    return test.names[0].partition("[")[0]


def _parse(test_id: str, devices: Iterable[str]) -> _Test:
    parameters = test_id[len(without_parameters(test_id)) :]
    test = TestId.parse(test_id)
    owner = test.parent.name
    function = test.method
    earlier = [f"{function}_cpu"]  # A class with variants has become a plain one.
    for device in devices if owner[-1:].isupper() or owner.endswith(_ANY_BACKEND) else ():
        ending = _ANY_BACKEND if owner.endswith(_ANY_BACKEND) else device.upper()
        head, is_found, dtypes = f"{function}_".rpartition(f"_{device}_")
        if is_found and owner.endswith(ending):
            owner = owner.removesuffix(ending)
            earlier = [f"{head}_{dtypes}".removesuffix("_"), head]
            break
    names = [name + parameters for name in (function, *earlier)]
    if parameters:
        names.append(function)
    return _Test(test_id, (sys.intern(test.file), sys.intern(owner)), tuple(dict.fromkeys(names)))
