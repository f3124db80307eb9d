"""Watchers for state outside the registry: attributes, containers, locks and loaded modules."""

import gc
import operator
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable
from contextlib import suppress
from os import stat
from types import ModuleType, NoneType, SimpleNamespace
from typing import Any

from testrunner.registration import Undo
from testrunner.state.changes import Change, Circumstances, Finding, Hints, Source
from testrunner.state.objects.bookkeeping import is_assigned_in, is_bookkeeping, is_written_in
from testrunner.state.objects.holders import class_namespace, put_entry, put_into_class
from testrunner.state.objects.versions import HAS_VERSIONS, INSTANCES_HAVE_VERSIONS
from testrunner.state.owners import Owners, Side, file_of, is_definition, is_mock, namespace_of
from testrunner.state.threads import other_threads
from testrunner.state.values import ABSENT, differences, lacking, same, show_pair
from testrunner.support.records import frozen

CONTAINERS: dict[type, Any] = {
    dict: dict,
    OrderedDict: dict,
    defaultdict: dict,
    list: list,
    deque: deque,
    set: set,
}
_COMPARABLE = (int, float, str, bytes, tuple, frozenset)
_STUBS = (ModuleType, NoneType, SimpleNamespace, object)
# pytest swaps these around each test.
_SWAPPED_BY_PYTEST = {
    "sys.stdin", "sys.stdout", "sys.stderr", "sys.unraisablehook", "threading.excepthook",
    "warnings.filters", "warnings.showwarning", "warnings._showwarnmsg_impl",
}  # fmt: skip


@frozen
class Place:
    name: str  # Dotted, as a person would write it.
    word: str  # The global or attribute that it is reached through.
    file: str | None  # The file whose code looks after it.


class Watched(Source):
    rank = 10_000  # These are restored after the named states, some of which live in them.

    def __init__(self, live: Any, place: Place) -> None:
        self.live = live
        self.place = place
        self.copy = self._look()

    @property
    def has_version(self) -> bool:
        return HAS_VERSIONS and isinstance(self.live, dict)

    def poll(self) -> list[Change]:
        before, self.copy = self.copy, self._look()
        return [] if same(before, self.copy) else [Change(self, None, before, self.copy)]

    def seen(self, key: Hashable) -> Any:
        return self.copy

    def name(self, change: Change) -> str:
        return self.place.name

    def hints(self, change: Change) -> Hints:
        return Hints((self.place.word,))

    def is_own(self, owners: Owners) -> bool:
        return owners.side_of(self.place.file) is not Side.LIBRARY

    def _look(self) -> Any:
        return CONTAINERS[type(self.live)](self.live)


class Container(Watched):
    advice = "undo it in addCleanup or a fixture, or patch in a copy"
    rank = Watched.rank - 1  # It is restored before the attribute that holds it is compared.
    accumulates = True

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        place = self.place
        owners = circumstances.owners
        if not circumstances.judges_objects:
            return Finding.CLUE if self.is_own(owners) else Finding.NOTHING
        if is_written_in(owners.test_files, place.word):
            return Finding.LEFT
        if not self.is_own(owners):
            return Finding.NOTHING
        if is_bookkeeping(place.file, place.word):
            return Finding.CLUE
        lost, gained = _lost_and_gained(change.before, change.after)
        # Mere growth may be a cache's, or that of a registry which fills itself.
        is_eviction = gained and place.word.startswith("_") and type(change.after) is not dict
        is_leak = (lost and not is_eviction) or any(map(owners.is_patch, gained))
        return Finding.LEFT if is_leak else Finding.CLUE

    def put(self, key: Hashable, value: Any) -> None:
        self.live.clear()
        if type(self.live) in (list, deque):
            self.live.extend(value)
        else:
            self.live.update(value)


def _lost_and_gained(before: Any, after: Any) -> tuple[list[Any], list[Any]]:
    if type(before) is not dict:
        return lacking(before, after), lacking(after, before)
    keys = differences(before, after, operator.is_)
    return [key for key in keys if key in before], [after[key] for key in keys if key in after]


class _Unheld(weakref.ref[Any]):
    """Stands for a value that watching must not keep alive, since a test may wait for its end."""

    def __eq__(self, other: object) -> bool:
        """Equal the value, so that a whole namespace can be compared with its copy in one go."""
        return _value_of(self) is _value_of(other)

    __hash__ = object.__hash__


def _value_of(held: Any) -> Any:
    value = held() if type(held) is _Unheld else None
    return held if value is None else value


class Attributes(Watched):
    """Watches the attributes of a module, a class, or an object that a global holds."""

    advice = "use `with mock.patch.object(...)`, or monkeypatch.setattr"
    holds_all = False  # If true, no value is held weakly, so that any can be put back.

    def __init__(self, owner: Any, place: Place) -> None:
        kind = type(owner)
        self._class: Any = owner if issubclass(kind, type) else None
        self._is_instance = not issubclass(kind, type | ModuleType)
        self._bases = kind.__mro__ if self._class is None else owner.__mro__[1:]
        # A class shows only a proxy of its dict.
        is_class = self._class is not None
        live = gc.get_referents(class_namespace(owner))[0] if is_class else namespace_of(owner)
        super().__init__(live, place)

    @property
    def has_version(self) -> bool:
        return INSTANCES_HAVE_VERSIONS if self._is_instance else HAS_VERSIONS

    def hold_values_weakly(self) -> None:
        """Stop keeping alive even the values that were there from the start."""
        self.copy = {key: self._held(value) for key, value in self.copy.items()}

    def poll(self) -> list[Change]:
        copy = self.copy
        now = self._look()
        changes = []
        for key in differences(copy, now, self.is_equal):
            before = copy.pop(key, ABSENT)
            if key in now:
                copy[key] = self._held(now[key])
            changes.append(Change(self, key, before, copy.get(key, ABSENT)))
        return changes

    def seen(self, key: Hashable) -> Any:
        return self.copy.get(key, ABSENT)

    def is_equal(self, first: Any, second: Any) -> bool:
        """Saving and restoring may put back an equal value, or a method that is now bound."""
        if type(first) is type(second) and type(first) in _COMPARABLE:
            return same(first, second)
        if type(first) in (classmethod, staticmethod):
            return first.__func__ is getattr(second, "__func__", second)
        return _value_of(first) is _value_of(second)

    def name(self, change: Change) -> str:
        return f"{self.place.name}.{change.key}"

    def hints(self, change: Change) -> Hints:
        name = str(change.key)
        undo = None if change.before is ABSENT else Undo.of_attribute(self.place.name, name)
        return Hints((name,), name, undo)

    def show(self, change: Change) -> tuple[str, str]:
        before, after = show_pair(_value_of(change.before), _value_of(change.after))
        if type(_value_of(change.before)) is _Unheld:
            before = "(freed)"
        return before, after

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        name = str(change.key)
        owners = circumstances.owners
        before, after = _value_of(change.before), _value_of(change.after)
        side = owners.side_of(self.place.file)
        # This is how setUpClass and setUpModule hand things to their tests.
        is_handed = self._class is not None or before is ABSENT or before is None
        if side is Side.TESTS and is_handed and not (circumstances.is_test or self._is_instance):
            return Finding.NOTHING
        if before is ABSENT:
            before = next((vars(b)[name] for b in self._bases if name in vars(b)), ABSENT)
            if self.is_equal(before, after):
                return Finding.NOTHING  # Saving and restoring has copied it from a base class.
        if before is not ABSENT and owners.is_patch(after):
            is_shown = circumstances.judges_objects or not self._is_variable(before, owners)
            return Finding.LEAK if is_shown else Finding.ORDINARY
        if name.startswith("__") or (before is ABSENT and type(after) is ModuleType):
            return Finding.NOTHING
        if self.name(change) in _SWAPPED_BY_PYTEST:
            return Finding.NOTHING
        if not circumstances.judges_objects:
            return Finding.NOTHING if side is Side.LIBRARY else Finding.CLUE
        is_emptied = type(before) is type(after) and type(after) in CONTAINERS and not after
        if is_assigned_in(owners.test_files, name) and not is_emptied:
            return Finding.LEFT
        if side is Side.LIBRARY:
            is_public = self.live is not vars(sys) and "._" not in f".{self.name(change)}"
            return Finding.CLUE if is_public else Finding.NOTHING
        # What the tests' own code does not write there, their framework does.
        if side is Side.TESTS or is_bookkeeping(self.place.file, name):
            return Finding.CLUE
        # The project's code adds and drops attributes as it fills and empties its caches.
        is_cached = change.before is ABSENT and hasattr(type(before), "__get__")
        return Finding.CLUE if is_cached or before is ABSENT or after is ABSENT else Finding.LEFT

    def _is_variable(self, before: Any, owners: Owners) -> bool:
        """Whether this is a test file's global that hides no definition, like `plugin = None`."""
        if self._class is not None or self._is_instance or self.place.file not in owners.test_files:
            return False
        if is_definition(before):
            return "<locals>" in getattr(before, "__qualname__", "")
        return not issubclass(type(before), ModuleType)

    def put(self, key: Hashable, value: Any) -> None:
        name = str(key)
        value = _value_of(value)
        if type(value) is _Unheld:
            return
        if self._class is None:
            put_entry(self.live, name, value)
        else:
            put_into_class(self._class, name, value)

    def _look(self) -> dict[str, Any]:
        return dict(self.live)

    def _held(self, value: Any) -> Any:
        kind = type(value)
        if self.holds_all or not kind.__weakrefoffset__ or value is ABSENT or kind in CONTAINERS:
            return value
        is_kept = is_definition(value) or issubclass(kind, ModuleType) or is_mock(value)
        return value if is_kept else _Unheld(value)


class LoadedModules(Attributes):
    advice = "put a stub in with `with mock.patch.dict(sys.modules, ...)`, or monkeypatch.setitem"
    holds_all = True

    def __init__(self) -> None:
        super().__init__(sys, Place("sys.modules", "modules", None))
        self.live = sys.modules
        self.copy = self._look()

    def name(self, change: Change) -> str:
        return f"sys.modules[{change.key!r}]"

    def hints(self, change: Change) -> Hints:
        name = str(change.key)
        undo = Undo.of_entry("sys.modules", name, change.before is not ABSENT)
        # A package may load a module of its own again, as inductor does with what it generates.
        owner = name.partition(".")[0] if file_of(_value_of(change.after)) else ""
        return Hints(("modules",), name, undo, owner)

    def hold_weakly(self, name: str) -> None:
        if isinstance(self.copy.get(name), ModuleType):
            self.copy[name] = _Unheld(self.copy[name])

    def hold(self, name: str) -> None:
        if name in self.copy:
            self.copy[name] = _value_of(self.copy[name])

    def kind(self, change: Change) -> str:
        return "sys.modules"

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        """Real imports never come here. What is loaded in other ways has a file or a spec."""
        module = _value_of(change.after)
        is_loaded = file_of(module) or namespace_of(module).get("__spec__")
        is_made_up = type(module) in _STUBS or circumstances.owners.maker_of(module) is Side.TESTS
        is_stub = is_made_up and not is_loaded
        return Finding.LEAK if is_stub or change.before is not ABSENT else Finding.CLUE

    def put(self, key: Hashable, value: Any) -> None:
        parent, _, child = str(key).rpartition(".")
        siblings = namespace_of(sys.modules.get(parent))
        if value is not ABSENT and siblings.get(child) is sys.modules.get(str(key), ABSENT):
            siblings[child] = _value_of(value)
        super().put(key, value)


class Gauge(Watched):
    """Watches one number about an object, and holds on to nothing in it."""

    @property
    def has_version(self) -> bool:
        return False


class Size(Gauge):
    def _look(self) -> int:
        return len(self.live)


class Cache(Gauge):
    def put(self, key: Hashable, value: Any) -> None:
        if not value:
            self.live.cache_clear()

    def _look(self) -> int:
        return int(self.live.cache_info().currsize)


class Lock(Gauge):
    advice = "take the lock in `with`, so that an exception releases it"
    is_poisonous = True

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        # Another thread may be about to release it.
        return Finding.LEAK if change.after and not other_threads() else Finding.CLUE

    def name(self, change: Change) -> str:
        return f"the lock {self.place.name}"

    def show(self, change: Change) -> tuple[str, str]:
        return "free", "held"

    def _look(self) -> bool:
        return repr(self.live).startswith("<locked")


class Directory(Gauge):
    """A temporary directory that tests share. Writing to it is what it is for."""

    def name(self, change: Change) -> str:
        return f"files in {self.place.name}"

    def _look(self) -> int:
        with suppress(OSError):
            return stat(self.live).st_mtime_ns
        return 0
