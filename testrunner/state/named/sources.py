"""Watches the states of the registry, each from the moment that its module is loaded."""

import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from testrunner import registration
from testrunner.metadata import Harm
from testrunner.registration import State
from testrunner.state.changes import Change, Circumstances, Finding, Hints, Source
from testrunner.state.named.registry import BUILT_IN, Complain
from testrunner.state.named.torch_compiler import config_modules, config_state
from testrunner.state.values import ABSENT, differences, same, show_pair

_UNREAD: Any = object()


class NamedSource(Source):
    def __init__(self, state: State, rank: int, complain: Complain, is_built_in: bool) -> None:
        """A built-in state may be missing from a version of torch, which needs no complaint."""
        self.state = state
        self.rank = rank
        self.advice = state.advice
        self.is_poisonous = state.poisonous
        self.is_symptom = state.is_symptom
        self.accumulates = state.accumulates
        self.is_missing = False
        self._module = sys.modules[state.module]
        self._complain = complain
        self._is_built_in = is_built_in
        self._value = self.last_look = _UNREAD
        self.look: Callable[[], Any] = partial(state.fingerprint or state.read, self._module)

    def poll(self) -> list[Change]:
        state = self.state
        try:
            value = self.last_look = self.look()
            if state.fingerprint:
                value = state.read(self._module)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._failed("reader", error)
            return []
        before, self._value = self._value, value
        if value is before or before is _UNREAD or same(value, before):
            return []
        if state.entry_name is None:
            return [Change(self, None, before, value)]
        return [
            Change(self, key, before.get(key, ABSENT), value.get(key, ABSENT))
            for key in differences(before, value)
        ]

    def seen(self, key: Hashable) -> Any:
        return self._value.get(key, ABSENT) if self.state.entry_name else self._value

    def is_equal(self, first: Any, second: Any) -> bool:
        """An entry that cannot be removed again is restored to its default."""
        default = self.state.default_entry
        if default is not None:
            if first is ABSENT and second is not ABSENT:
                return same(second, default())
            if second is ABSENT and first is not ABSENT:
                return same(first, default())
        return same(first, second)

    def name(self, change: Change) -> str:
        return self.state.entry_name(change.key) if self.state.entry_name else self.state.name

    def kind(self, change: Change) -> str:
        return self.state.name

    def hints(self, change: Change) -> Hints:
        state = self.state
        key = change.key if isinstance(change.key, str) else ""
        # Of a setter such as `config.*`, the key is the name that is assigned to.
        endings = (setter.rpartition(".")[2] for setter in state.setters)
        words = (key.rpartition(".")[2] if word == "*" else word for word in endings)
        undo = state.undo(change) if callable(state.undo) else state.undo
        owner = state.owner(change.key) if state.owner else ""
        return Hints((*filter(None, words), *state.words), key, undo, owner)

    def harm(self, change: Change) -> Harm:
        harm = self.state.harm
        return harm if isinstance(harm, Harm) else harm(change)

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        if self.state.ordinary:
            return Finding.ORDINARY
        blames = self.state.blames
        return Finding.CLUE if blames and not blames(change, circumstances) else Finding.LEAK

    def settle(self) -> None:
        if self.state.settle:
            self.state.settle(self._module)

    def put(self, key: Hashable, value: Any) -> None:
        if self.state.restore is None:
            return
        try:
            if self.state.entry_name:
                self.state.restore(self._module, key, value)
            else:
                self.state.restore(self._module, value)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self._failed("restorer", error)

    def show(self, change: Change) -> tuple[str, str]:
        if show := self.state.show:
            return show(change.key, change.before), show(change.key, change.after)
        return show_pair(change.before, change.after, self.state.has_plain_words)

    def _failed(self, role: str, error: BaseException) -> None:
        self.last_look = _UNREAD
        if role == "restorer" or not self._is_built_in:
            self._complain(f"the {role} of {self.state.name}", f"{type(error).__name__}: {error}")
        elif self._value is _UNREAD and isinstance(error, AttributeError | TypeError):
            self.is_missing = True


class NamedSources:
    def __init__(self, complain: Complain, more: Sequence[State] = ()) -> None:
        self._complain = complain
        self._waiting: dict[str, list[tuple[State, int, bool]]] = {}
        for rank, state in enumerate((*BUILT_IN, *more)):
            self._waiting.setdefault(state.module, []).append((state, rank, True))
        self._watched_modules = set(self._waiting)
        self._module_count = 0
        self._registered: dict[str, State] = {}
        self._active: list[NamedSource] = []

    def poll(self) -> list[Change]:
        suspects = []
        for source in self._active:
            try:
                # Nearly all are as they were, and this is the shortest way to see that.
                if source.look() != source.last_look:
                    suspects.append(source)
            except KeyboardInterrupt:
                raise
            except BaseException:
                suspects.append(source)  # It meets the error again, and deals with it.
        changes = [change for source in suspects for change in source.poll()]
        self._activate()
        return changes

    def _activate(self) -> None:
        if registration.registered != self._registered:
            for name, state in registration.registered.items():
                if self._registered.get(name) is not state:
                    self._active = [s for s in self._active if s.state.name != name]
                    entry = (state, len(BUILT_IN), False)
                    self._waiting.setdefault(state.module, []).append(entry)
            self._registered = dict(registration.registered)
        self._find_config_modules()
        if loaded := list(filter(_is_loaded, filter(sys.modules.__contains__, self._waiting))):
            new = [
                NamedSource(state, rank, self._complain, is_built_in)
                for name in loaded
                for state, rank, is_built_in in self._waiting.pop(name)
            ]
            # Some getters warn once that they are deprecated, which must not fail a test.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for source in new:
                    if source.state.module != "warnings":
                        source.poll()
            self._active += [source for source in new if not source.is_missing]

    def _find_config_modules(self) -> None:
        if self._module_count == len(sys.modules):
            return
        self._module_count = len(sys.modules)
        for name in config_modules():
            if name not in self._watched_modules:
                self._watched_modules.add(name)
                self._waiting.setdefault(name, []).append((config_state(name), len(BUILT_IN), True))


def _is_loaded(name: str) -> bool:
    """Whether a module is fully imported, and neither a stub nor hidden by the fork server."""
    module = sys.modules.get(name)
    return (
        issubclass(type(module), ModuleType)
        and name.partition(".")[0] in sys.modules
        and not getattr(getattr(module, "__spec__", None), "_initializing", False)
    )
