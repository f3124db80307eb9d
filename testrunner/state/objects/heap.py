"""Remembers all that can be reached from some roots, and names each change by its access path.

A path reads as Python where it can. `.<closure x>` is a variable of a function's closure, `[#2]`
the third value of a dict whose key may be a secret, and `.<#0>` what a native object refers to.
"""

import gc
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from operator import is_
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    TracebackType,
    WrapperDescriptorType,
)
from typing import Any

from testrunner.state.objects.holders import (
    ATOMS,
    LRU_CACHE,
    Kind,
    are_same,
    counter_at,
    identity,
    is_same,
    kind_of,
)
from testrunner.state.owners import namespace_of
from testrunner.state.values import ABSENT
from testrunner.support.records import frozen

_MOST_OBJECTS = 1_500_000
_MOST_BYTES = 150 * 2**20
_LONGEST = 500_000  # The contents of a longer container are not remembered.
OURS = ("_pytest", "pytest", "pluggy", "testrunner", "xdist", "execnet", "coverage")
_LEAF_TYPES = (
    BuiltinFunctionType, CodeType, FrameType, GeneratorType, GetSetDescriptorType,
    MemberDescriptorType, MethodDescriptorType, TracebackType, WrapperDescriptorType, weakref.ref,
)  # fmt: skip
_module_of = vars(type)["__module__"].__get__

# An object, its kind, its attributes, its contents, and the record of what holds it. A root has its
# name in that last place. Records are plain tuples, since there can be over a million.
_Record = tuple[Any, Kind, dict[Any, Any] | None, list[Any] | None, Any]
_NamePredicate = Callable[[Any, str], bool]


@frozen
class Difference:
    name: str
    root: Any
    before: Any
    after: Any
    restore: Callable[[], object] | None


class Heap:
    def __init__(
        self, may_show: _NamePredicate, defines: _NamePredicate = lambda module, name: False
    ) -> None:
        """`may_show` says if a key below a root is harmless, `defines` if a module makes a name."""
        self._may_show = may_show
        self._defines = defines
        self._modules: list[_Record] = []
        self._globals: dict[int, list[tuple[_Record, str]]] = {}
        self._records: list[_Record] = []
        self._seen = {identity(sys.modules), identity(self)}
        self._kinds: dict[int, Kind | None] = {}
        self._classes: list[type] = []  # They are kept alive, or their ids could be used again.
        self._bytes = 0

    def walk(self, roots: Mapping[str, Any]) -> None:
        """Walk breadth first, so that each object gets one of its shortest paths."""
        # The collector would take longer over the records than the walk does.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            self._walk(roots)
        finally:
            gc.freeze()
            if was_enabled:
                gc.enable()

    def _walk(self, roots: Mapping[str, Any]) -> None:
        seen, kinds, records = self._seen, self._kinds, self._records
        waiting = deque[tuple[Any, Any]]()
        for name, root in roots.items():
            if identity(root) not in seen:
                seen.add(identity(root))
                waiting.append((root, name))
        while waiting and len(seen) < _MOST_OBJECTS:
            subject, holder = waiting.popleft()
            record = self._record(subject, holder)
            if record is None:
                continue
            if record[2] is not None or record[3] is not None:
                records.append(record)
            if type(holder) is str and issubclass(type(subject), ModuleType):
                self._modules.append(record)
            for child in self._children(record):
                kind = type(child)
                if identity(kind) not in ATOMS and identity(child) not in seen:
                    is_leaf = kinds.get(identity(kind), True) is None or _is_imported(child)
                    if not is_leaf:
                        seen.add(identity(child))
                        waiting.append((child, record))

    def follow(self, roots: Mapping[str, Any], path: str) -> bool:
        """Remember only the ends of this path. Returns whether it leads anywhere yet."""
        names = [name for name in roots if _continues(path, name)]
        if not names:
            return False
        name = max(names, key=len)
        record = self._record(roots[name], name)
        if record is None:
            return False
        while rest := path[len(name) :]:
            steps = [step for step in self._steps(record) if _continues(rest, step[0])]
            if not steps:
                # The path may end in an attribute that is yet to be made.
                is_last = rest[0] == "." and not any(mark in rest[1:] for mark in ".[")
                if is_last:
                    self._records.append(record)
                return is_last
            label, child = max(steps, key=lambda step: len(step[0]))
            if label == rest:
                self._records.append(record)
            name += label
            record = self._record(child, record)
            if record is None:
                return label == rest
        self._records.append(record)
        return True

    def held_at(self, path: str) -> list[Any]:
        """What `follow` has found there: the attribute's value, and what that holds."""
        held: list[Any] = []
        for record in self._records:
            _, _, attributes, contents, _ = record
            name, _ = self._name(record)
            key = path[len(name) + 1 :]
            if name == path:
                held += contents or ()
            elif attributes and key in attributes:
                held.append(attributes[key])
        return held

    def differences(self) -> Iterator[Difference]:
        for record in self._records:
            subject, kind, attributes, contents, _ = record
            try:
                now = kind.attributes(subject) if kind.attributes else None
                flat = (
                    kind.contents.read(subject) if kind.contents and contents is not None else None
                )
            except Exception:
                # This happens with a stream that has been closed, for one.
                now = attributes
                flat = []
            if attributes is not None and now is not None and not _are_equal(attributes, now):
                name, root = self._name(record)
                for key in {**attributes, **now}:
                    before, after = attributes.get(key, ABSENT), now.get(key, ABSENT)
                    if type(key) is str and not is_same(before, after):
                        restore = partial(kind.put, subject, key, before)
                        yield Difference(f"{name}.{key}", root, before, after, restore)
            if contents is not None and flat is not None and not are_same(contents, flat):
                yield self._contents_difference(record, contents, flat)

    def _contents_difference(
        self, record: _Record, before: list[Any], after: list[Any]
    ) -> Difference:
        subject, kind, *_, holder = record
        assert kind.contents
        restore: Callable[[], object] | None = None
        if kind.contents.refill:
            restore = partial(kind.contents.refill, subject, before)
        if type(subject) is count and type(holder) is tuple:
            for key, value in (holder[2] or {}).items():
                if value is subject:
                    restore = partial(_restart, holder, key, before)
        sides = [before, after]
        with suppress(Exception):
            sides = list(map(kind.contents.shown, sides))
        return Difference(*self._name(record), sides[0], sides[1], restore)

    def _record(self, subject: Any, holder: Any) -> _Record | None:
        cls = type(subject)
        if identity(cls) not in self._kinds:
            self._classes.append(cls)
            is_leaf = identity(cls) in ATOMS or issubclass(cls, _LEAF_TYPES) or _is_ours(cls)
            self._kinds[identity(cls)] = None if is_leaf else kind_of(cls)
        kind = self._kinds[identity(cls)]
        if kind is None or (issubclass(cls, type) and _is_ours(subject)):
            return None
        attributes = contents = None
        try:
            if kind.namespace:
                self._seen.add(identity(kind.namespace(subject)))
            attributes = kind.attributes(subject) if kind.attributes else None
            contents = kind.contents.read(subject) if kind.contents else None
        except Exception:
            pass
        if contents and type(contents[0]) is bytes:
            self._bytes += len(contents[0])
            if self._bytes > _MOST_BYTES:
                contents = None
        if contents and len(contents) > _LONGEST:
            contents = None
        return subject, kind, attributes, contents, holder

    def _children(self, record: _Record) -> Iterable[Any]:
        subject, _, attributes, _, _ = record
        if attributes is None:
            return gc.get_referents(subject)
        if issubclass(type(subject), (FunctionType, ModuleType, type)):
            return attributes.values()
        return [*attributes.values(), *_referents(subject)]

    def _steps(self, record: _Record) -> Iterator[tuple[str, Any]]:
        """Each object that this one held, with the step of a path that leads there."""
        subject, kind, attributes, contents, holder = record
        yield from ((f".{k}", value) for k, value in (attributes or {}).items() if type(k) is str)
        if kind.contents and kind.contents.is_mapping and contents:
            while type(holder) is tuple:
                subject, holder = holder[0], holder[4]
            size = len(contents) // 2
            for index, (key, value) in enumerate(zip(contents, contents[size:], strict=False)):
                is_shown = type(key) is str and self._may_show(subject, key)
                yield f"[{key!r}]" if is_shown else f"[#{index}]", value
            subject = record[0]
        elif issubclass(type(subject), (tuple, list, deque)):
            elements = tuple.__iter__(subject) if contents is None else contents
            with suppress(TypeError):
                yield from ((f"[{index}]", value) for index, value in enumerate(elements))
        yield ".__class__", type(subject)
        yield from ((f".<#{index}>", x) for index, x in enumerate(_referents(subject)))

    def _name(self, record: _Record) -> tuple[str, Any]:
        """The access path of a record's object, and the root at which it begins."""
        labels: list[str] = []
        while type(holder := record[4]) is tuple:
            if type(holder[4]) is str and (home := self._home_of(record[0])):
                (module, _, _, _, module_name), name = home
                return module_name + "".join([f".{name}", *reversed(labels)]), module
            steps = (label for label, child in self._steps(holder) if child is record[0])
            labels.append(next(steps, ".<gone>"))
            record = holder
        return holder + "".join(reversed(labels)), record[0]

    def _home_of(self, value: Any) -> tuple[_Record, str] | None:
        """If several modules have the value, find the one that defines it, and its name there."""
        while self._modules:
            module = self._modules.pop(0)
            for name, held in (module[2] or {}).items():
                if identity(type(held)) not in ATOMS:
                    self._globals.setdefault(identity(held), []).append((module, name))
        places = self._globals.get(identity(value), [])
        if len(places) > 1:
            for module, name in places:
                if self._defines(module[0], name):
                    return module, name
        return None


def _is_imported(subject: Any) -> bool:
    """Whether this module is in `sys.modules`, and so a root. A lazy stand-in for one is not."""
    if not issubclass(type(subject), ModuleType):
        return False
    name = namespace_of(subject).get("__name__")
    return type(name) is str and sys.modules.get(name) is subject


def _referents(subject: Any) -> list[Any]:
    """A cache's own table is skipped, since only the cache can change that safely."""
    found = gc.get_referents(subject)
    if type(subject) is not LRU_CACHE:
        return found
    return [inner for x in found for inner in (x.values() if type(x) is dict else [x])]


def _restart(holder: _Record, key: str, contents: list[Any]) -> None:
    holder[1].put(holder[0], key, counter_at(contents))


def _are_equal(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    if len(first) != len(second):
        return False
    is_identical = all(map(is_, first.values(), second.values())) and all(map(is_, first, second))
    return is_identical or are_same([*first, *first.values()], [*second, *second.values()])


def _continues(path: str, start: str) -> bool:
    return path.startswith(start) and path[len(start) :][:1] in ("", ".", "[")


def _is_ours(cls: type) -> bool:
    with suppress(AttributeError):
        module = _module_of(cls)
        return type(module) is str and module.partition(".")[0] in OURS
    return False
