"""The state that no list of settings has: attributes, containers, locks and loaded modules."""

import gc
import operator
import re
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from os import stat
from types import FunctionType, ModuleType
from typing import Any

from testrunner.state.bookkeeping import bookkeeping, is_named_like_a_cache
from testrunner.state.changes import Change, Circumstances, Finding, Source
from testrunner.state.evidence import Evidence, Side, namespace_of
from testrunner.state.threads import other_threads
from testrunner.state.values import ABSENT, differences, lacking, same
from testrunner.state.versions import HAS_VERSIONS, version_cell

CONTAINERS: dict[type, Any] = {
    dict: dict,
    OrderedDict: dict,
    defaultdict: dict,
    list: list,
    deque: deque,
    set: set,
}
_COMPARABLE = (int, float, str, bytes, tuple, frozenset)


@dataclass(frozen=True)
class Place:
    name: str  # Dotted, as a person would write it.
    word: str  # The global or class attribute that it is reached through.
    side: Side
    file: str | None


class Watched(Source):
    rank = 10_000  # After the named states, some of which live in these.
    cell: Any = None  # Holds the version of `live`, if that is a dict which has one.
    is_target = False  # The tests' code writes to it by name.

    def __init__(self, live: Any, place: Place) -> None:
        self.live = live
        self.place = place
        if HAS_VERSIONS and isinstance(live, dict):
            self.cell = version_cell(live)
        self.copy = self._look()

    @property
    def cost(self) -> int:
        """Of one check, in entries compared."""
        return 4 if self.cell is not None else 8 + len(self.live)

    def poll(self) -> list[Change]:
        before, self.copy = self.copy, self._look()
        return [] if same(before, self.copy) else [Change(self, None, before, self.copy)]

    def seen(self, key: Hashable) -> Any:
        return self.copy

    def name(self, change: Change) -> str:
        return self.place.name

    def _look(self) -> Any:
        return CONTAINERS[type(self.live)](self.live)


class Container(Watched):
    advice = "use `with mock.patch.dict(...)` or monkeypatch, or undo the change in addCleanup"
    rank = Watched.rank - 1  # Before the attribute that holds it is compared.
    holder: tuple[dict[str, Any], str] | None = (
        None  # Where the tests may put another in its place.
    )

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        place, evidence = self.place, circumstances.evidence
        if self.holder and self.holder[0].get(self.holder[1]) is not self.live:
            return Finding.ORDINARY  # It was swapped out, and has to come back as it was.
        if evidence.is_shared(place.word):
            return Finding.CLUE
        if place.side is Side.LIBRARY:
            return Finding.LEAK if self._is_from_tests(change, evidence) else Finding.CLUE
        if place.word in bookkeeping(place.file).own and not self.is_target:
            return Finding.CLUE
        if place.side is Side.TESTS or self.is_target:
            return Finding.LEAK
        is_theirs = not circumstances.did_initialise and self._is_from_tests(change, evidence)
        return Finding.LEAK if is_theirs else Finding.CLUE

    def initialises(self, change: Change) -> bool:
        return not change.before and self.place.word in _guards(self.place)

    def restore(self, change: Change) -> None:
        self.live.clear()
        (self.live.extend if type(self.live) in (list, deque) else self.live.update)(change.before)

    def _is_from_tests(self, change: Change, evidence: Evidence) -> bool:
        before, after = change.before, change.after
        if type(before) is dict:
            entries = [(key, after.get(key)) for key in differences(before, after, operator.is_)]
        else:
            entries = [(x,) for x in (*lacking(after, before), *lacking(before, after))]
        return all(any(_comes_from_tests(part, evidence) for part in entry) for entry in entries)


def _comes_from_tests(value: Any, evidence: Evidence) -> bool:
    if type(value) is tuple:
        return any(_comes_from_tests(part, evidence) for part in value if type(part) is not tuple)
    if type(value) is FunctionType or issubclass(type(value), type):
        return evidence.maker_of(value) is Side.TESTS or evidence.mentions(value.__name__)
    if type(value) is str:
        words = re.findall(r"\w+", value)
        return bool(words) and all(map(evidence.mentions, words))
    return evidence.maker_of(value) is Side.TESTS


def _guards(place: Place) -> set[str]:
    return set() if place.side is Side.LIBRARY else bookkeeping(place.file).guards


class Attributes(Watched):
    """Of a module, a class, or an object that a global holds."""

    advice = "use `with mock.patch.object(...)`, or monkeypatch.setattr"

    unheld: Collection[str] = ()

    def __init__(self, owner: Any, place: Place, unheld: Collection[str] = ()) -> None:
        """The objects under the `unheld` names are not kept, so that a test can see them die."""
        self.owner = owner
        self.unheld = unheld
        self.is_class = issubclass(type(owner), type)
        self.is_instance = not self.is_class and not issubclass(type(owner), ModuleType)
        self.targets: set[str] = set()  # The attributes that the tests' code assigns to.
        # A class shows only a proxy of its dict.
        super().__init__(
            gc.get_referents(type.__dict__["__dict__"].__get__(owner))[0]
            if self.is_class
            else namespace_of(owner),
            place,
        )
        if self.is_instance:
            self.cell = None  # The interpreter writes to an instance without counting.

    def poll(self) -> list[Change]:
        before, after = self.copy, self._look()
        self.copy = after
        return [
            Change(self, key, before.get(key, ABSENT), after.get(key, ABSENT))
            for key in differences(before, after, self.is_equal)
        ]

    def seen(self, key: Hashable) -> Any:
        return self.copy.get(key, ABSENT)

    def is_equal(self, first: Any, second: Any) -> bool:
        """Saving and restoring may put back an equal value, or a method that is now bound."""
        if type(first) is type(second) and type(first) in _COMPARABLE:
            return same(first, second)
        if type(first) in (classmethod, staticmethod):
            return first.__func__ is getattr(second, "__func__", second)
        return first is second

    def name(self, change: Change) -> str:
        return f"{self.place.name}.{change.key}"

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        finding = self._judge(change, circumstances)
        if type(change.before) in CONTAINERS and same(change.before, change.after):
            # The original goes back quietly, since that is the one being watched.
            return Finding.ORDINARY if finding is Finding.LEAK else Finding.NOTHING
        return finding

    def _look(self) -> dict[str, Any]:
        copy = dict(self.live)
        for name in self.unheld:
            value = copy.get(name)
            if type(value).__weakrefoffset__ and not isinstance(value, type | FunctionType):
                del copy[name]
        return copy

    def _judge(self, change: Change, circumstances: Circumstances) -> Finding:
        name, place, evidence = str(change.key), self.place, circumstances.evidence
        is_dunder = name.startswith("__") and not evidence.stores(name)
        if is_dunder or (change.before is ABSENT and type(change.after) is ModuleType):
            return Finding.NOTHING
        # This is how setUpClass and setUpModule hand things to their tests.
        is_own = place.side is Side.TESTS and not self.is_instance
        if is_own and not circumstances.is_test and (self.is_class or _is_unset(change.before)):
            return Finding.NOTHING
        if self.is_class and change.before is ABSENT and self._is_inherited(name, change.after):
            return Finding.CLUE
        if evidence.is_shared(name) or (self.is_instance and evidence.is_shared(place.word)):
            return Finding.CLUE
        if is_own:
            return self._judge_own(name, evidence)
        if name in self.targets:
            return Finding.LEAK
        if self.owner is sys:
            return Finding.NOTHING  # pytest keeps its streams and the last exception there.
        if change.before is ABSENT and not evidence.mentions(name):
            return Finding.CLUE  # Code generators keep a test's functions under names of their own.
        books = bookkeeping(None if place.side is Side.LIBRARY else place.file)
        if name in books.own or is_named_like_a_cache(name):
            return Finding.CLUE
        maker = evidence.maker_of(change.after)
        if maker is Side.TESTS and (callable(change.after) or not self.is_instance):
            return Finding.LEAK
        if circumstances.did_initialise:
            return Finding.CLUE
        is_theirs = (
            (maker is Side.PROJECT and place.side is Side.LIBRARY and callable(change.after))
            or (evidence.stores(name) and not callable(change.after))
            or (name in books.settable and not self.is_instance and change.before is not ABSENT)
        )
        return Finding.LEAK if is_theirs else Finding.CLUE

    def _is_inherited(self, name: str, value: object) -> bool:
        """Saving and restoring an inherited attribute leaves a copy of it on the subclass."""
        bases = (vars(base) for base in self.owner.__mro__[1:])
        return self.is_equal(next((base[name] for base in bases if name in base), ABSENT), value)

    def _judge_own(self, name: str, evidence: Evidence) -> Finding:
        if not evidence.mentions(name) or is_named_like_a_cache(name):
            return Finding.CLUE
        return Finding.CLUE if name in bookkeeping(self.place.file).own else Finding.LEAK

    def initialises(self, change: Change) -> bool:
        was_unset = _is_unset(change.before) or change.before is False
        return (
            was_unset and not str(change.key).startswith("__") and change.key in _guards(self.place)
        )

    def restore(self, change: Change) -> None:
        name = str(change.key)
        if change.before is ABSENT:
            type.__delattr__(self.owner, name) if self.is_class else self.live.pop(name)
        elif self.is_class:
            type.__setattr__(self.owner, name, change.before)
        else:
            self.live[name] = change.before


def _is_unset(value: object) -> bool:
    return value is ABSENT or value is None


class LoadedModules(Attributes):
    advice = "put a stub in with `with mock.patch.dict(sys.modules, ...)`, or monkeypatch.setitem"

    def __init__(self) -> None:
        Watched.__init__(self, sys.modules, Place("sys.modules", "modules", Side.LIBRARY, None))
        self.is_class = False

    def name(self, change: Change) -> str:
        return f"sys.modules[{change.key!r}]"

    def kind(self, change: Change) -> str:
        return "sys.modules"

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        """Real imports never come here. Libraries also add modules that they generate."""
        evidence, name = circumstances.evidence, str(change.key)
        if not evidence.mentions("modules"):
            return Finding.CLUE
        is_stub = change.after is None or evidence.maker_of(change.after) is Side.TESTS
        is_named = all(map(evidence.mentions, name.split(".")))
        return Finding.LEAK if is_stub or is_named or change.before is not ABSENT else Finding.CLUE

    def initialises(self, change: Change) -> bool:
        return False

    def restore(self, change: Change) -> None:
        super().restore(change)
        parent, _, child = str(change.key).rpartition(".")
        siblings = namespace_of(sys.modules.get(parent))
        if change.before is not ABSENT and siblings.get(child) is change.after:
            siblings[child] = change.before


class Gauge(Watched):
    """Watches one number about an object, and holds on to nothing in it."""

    @property
    def cost(self) -> int:
        return 20


class Cache(Gauge):
    def initialises(self, change: Change) -> bool:
        code = getattr(getattr(self.live, "__wrapped__", None), "__code__", None)
        return not change.before and code is not None and not code.co_argcount

    def _look(self) -> int:
        return len(self.live) if type(self.live) in CONTAINERS else self.live.cache_info().currsize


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

    @property
    def cost(self) -> int:
        return 500

    def name(self, change: Change) -> str:
        return f"files in {self.place.name}"

    def _look(self) -> int:
        with suppress(OSError):
            return stat(self.live).st_mtime_ns
        return 0
