"""Follows the names in a hook or a tear-down to the values that it may read, without running it."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from inspect import unwrap
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, NamedTuple

import pytest

from testrunner.state.owners import Owners, namespace_of
from testrunner.worker.session.plugins import names_in

# The attributes of pytest's config, its session and its tests, before any plugin has added one.
PYTESTS_OWN = pytest.StashKey[set[str]]()

# Methods and imports inside functions lead through all of a large project, which takes seconds.
# They are followed only from the given functions and this many more, nearest first.
_MOST_READ_CLOSELY = 40

Values = dict[tuple[int, object], Any]  # By their place: the id of a namespace, and a name in it.


class _Namespace(NamedTuple):
    id: int
    values: Mapping[str, Any]
    receiver: object = None  # What `self` is in the methods that it holds.


class CodeReader:
    """It goes on into the project's own modules, functions and methods, and into no library's."""

    def __init__(self, owners: Owners, session: pytest.Session) -> None:
        self.codes: list[CodeType] = []
        self.names: set[str] = set()
        self.keys: list[object] = []  # The keys of pytest's stashes that the code names.
        self._owners = owners
        self._holders = (session.config, session)
        self._pytests_own = session.config.stash.get(PYTESTS_OWN, set())
        self._found: Values = {}
        self._waiting: deque[tuple[Any, object]] = deque()  # Functions, each with its receiver.
        self._most_read_closely = 0
        self._followed: set[tuple[int, int]] = set()  # The ids of a code and its receiver.

    def read_by(self, functions: Iterable[Any]) -> Values:
        self._waiting += ((function, None) for function in functions)
        self._most_read_closely = len(self._waiting) + _MOST_READ_CLOSELY
        while self._waiting:
            self._follow(*self._waiting.popleft())
        return self._found

    @property
    def _reads_closely(self) -> bool:
        return len(self.codes) <= self._most_read_closely

    def _follow(self, value: Any, receiver: object) -> None:
        receiver = getattr(value, "__self__", receiver)
        if type(value) is GeneratorType and value.gi_frame:
            code = value.gi_code
            globals_ = value.gi_frame.f_globals
        elif type(function := unwrap(getattr(value, "__func__", value))) is FunctionType:
            code = function.__code__
            globals_ = function.__globals__
            for cell in function.__closure__ or ():
                self._found[id(cell), ""] = cell
        else:
            return
        if (id(code), id(receiver)) in self._followed:
            return
        self._followed.add((id(code), id(receiver)))
        self.codes.append(code)
        names = names_in(code)
        spaces = [_Namespace(id(globals_), globals_)]
        if self._reads_closely:
            modules = filter(self._owners.is_own, _modules_named(names, globals_))
            for owner in (receiver, *modules):
                spaces += self._namespaces_of(owner)
        self._look_up(names, spaces)

    def _look_up(self, names: set[str], spaces: list[_Namespace]) -> None:
        self.names |= names
        for holder in self._holders:
            own = names.intersection(vars(holder)) - self._pytests_own
            spaces.append(_Namespace(id(holder), {name: vars(holder)[name] for name in own}))
        entered: set[int] = set()
        for space in spaces:  # The list grows whenever a name leads to an object of the project.
            for name in sorted(names.intersection(space.values)):
                value = space.values[name]
                self._note(space, name, value)
                if id(value) not in entered and self._owners.is_own(value):
                    entered.add(id(value))
                    spaces += self._enter(value, space.receiver)

    def _note(self, space: _Namespace, name: str, value: object) -> None:
        if type(value) is pytest.StashKey:
            self.keys.append(value)
            for holder in self._holders:
                self._found[id(holder), value] = holder.stash.get(value, None)
        elif type(value) not in (ModuleType, FunctionType):
            self._found[space.id, name] = value

    def _enter(self, value: Any, receiver: object) -> list[_Namespace]:
        """Follow a function or a method. Of anything else, return where its attributes are."""
        if type(value) is property:
            self._waiting.append((value.fget, receiver))
        elif type(value) in (FunctionType, MethodType, classmethod, staticmethod):
            self._waiting.append((value, receiver))
        elif type(value) is ModuleType or self._reads_closely:
            return self._namespaces_of(value)
        return []

    def _namespaces_of(self, value: Any) -> list[_Namespace]:
        attributes = namespace_of(value)
        if type(value) is ModuleType:
            return [_Namespace(id(attributes), attributes)]
        kind = value if issubclass(type(value), type) else type(value)
        classes = filter(self._owners.is_own, kind.__mro__)
        inherited = (_Namespace(id(each), vars(each), value) for each in classes)
        return [_Namespace(id(attributes), attributes), *inherited]


def _modules_named(names: set[str], globals_: Mapping[str, Any]) -> Iterator[ModuleType]:
    """The loaded modules that a function may import itself, by a full or a relative name."""
    for name in sorted(names):
        for full_name in (name, f"{globals_.get('__package__')}.{name}"):
            if type(module := sys.modules.get(full_name)) is ModuleType:
                yield module
