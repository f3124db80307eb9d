"""Records all that changes in the process from some moment on, so that a proof can put it back."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import _bootstrap
from types import ModuleType
from typing import Any

from testrunner.model.verdicts import Tier
from testrunner.registration import DEFAULT_ADVICE, IMPORT_ADVICE, PATCH_ADVICE, Undo
from testrunner.state.changes import Change, Entry
from testrunner.state.named.sources import NamedSource, NamedSources
from testrunner.state.objects import subclasses
from testrunner.state.objects.bookkeeping import defines, is_spelled_in
from testrunner.state.objects.codec_tables import CODEC_TABLES, codec_tables
from testrunner.state.objects.heap import OURS, Difference, Heap
from testrunner.state.objects.holders import put_entry
from testrunner.state.owners import Owners, file_of, namespace_of
from testrunner.state.values import ABSENT, show_pair
from testrunner.support.records import frozen

_LONGEST_KEY = 60
_MOST_SUBCLASSES = 3
_SUBCLASS_ADVICE = (
    "a class stays among its base's until it is freed, so drop it and call gc.collect()"
)
_FIXTURE_ADVICE = "change a copy of it, or give the fixture a narrower scope"


@frozen
class Candidate:
    name: str
    tier: Tier
    show: Callable[[], tuple[str, str]]  # Gives the value before and after.
    advice: str
    restore: Callable[[], object] | None
    undo: Undo | None = None
    is_patch: bool = False
    is_generator: bool = False


def in_words(before: str, after: str) -> Callable[[], tuple[str, str]]:
    return lambda: (before, after)


class Witness:
    def __init__(
        self,
        owners: Owners,
        roots: Mapping[str, Any],
        only: Collection[str],
        files: Collection[str],
    ) -> None:
        """Walk the modules and the further `roots`. With `only`, follow just those paths.

        A path shows a dict's key if one of the `files` spells it, or the module that holds it.
        """
        self._owners = owners
        self._files = files
        self._only = only
        self._unfound = list(only)
        self._heap = Heap(self._may_show, lambda module, name: defines(file_of(module), name))
        self._named = NamedSources(lambda subject, error: None)
        self._first: dict[Entry, Any] = {}
        self._modules = dict(sys.modules)
        self._imports: dict[str, list[str]] = {}  # The modules that each outermost import loaded.
        self._loading: list[str] = []
        self._attached: set[str] = set()  # The modules that have become new attributes of packages.
        self._poll()
        is_wanted = not only or any(name.endswith(subclasses.ENDING) for name in only)
        self._classes = subclasses.all_classes() if is_wanted else {}
        self.add({**dict(_named_modules(self._modules)), **codec_tables(only), **roots})

    def add(self, roots: Mapping[str, Any]) -> None:
        """Watch further roots, whose changes count from now on."""
        if self._only:
            self._unfound = [path for path in self._unfound if not self._heap.follow(roots, path)]
        else:
            self._heap.walk(roots)

    @contextmanager
    def watching_imports(self) -> Iterator[None]:
        machinery: Any = _bootstrap
        real = machinery._load_unlocked

        def load(spec: Any) -> Any:
            self._loading.append(spec.name)
            package, _, attribute = spec.name.rpartition(".")
            if package in sys.modules and attribute not in namespace_of(sys.modules[package]):
                self._attached.add(spec.name)
            try:
                module = real(spec)
                is_new = spec.name not in self._modules
                if is_new:
                    self._imports.setdefault(self._loading[0], []).append(spec.name)
            finally:
                self._loading.pop()
            # A module that is loaded again has replaced an entry of `sys.modules`.
            if is_new:
                self._modules[spec.name] = sys.modules.get(spec.name, module)
                self.add(dict(_named_modules({spec.name: module})))
            if not self._loading:
                self._poll()
            return module

        machinery._load_unlocked = load
        try:
            yield
        finally:
            machinery._load_unlocked = real

    def candidates(self) -> Iterator[Candidate]:
        # The classes are listed first, since walking the heap may set off the collector.
        classes = list(self._subclass_candidates())
        for found in (
            self._registry_candidates(),
            self._heap_candidates(),
            classes,
            self._module_candidates(),
        ):
            yield from (x for x in found if not self._only or x.name in self._only)

    def _poll(self) -> None:
        for change in self._named.poll():
            self._first.setdefault(change.entry, change.before)

    def _registry_candidates(self) -> Iterator[Candidate]:
        self._poll()
        for source, key in sorted(self._first, key=lambda entry: entry[0].rank):
            change = Change(source, key, self._first[source, key], source.seen(key))
            if isinstance(source, NamedSource) and not source.is_equal(change.before, change.after):
                restore = partial(source.put, key, change.before) if source.state.restore else None
                tier = Tier.NAMED if restore or not source.state.ordinary else Tier.LIBRARY
                show = partial(source.show, change)
                name = source.name(change)
                yield Candidate(name, tier, show, source.advice, restore, source.hints(change).undo)

    def _heap_candidates(self) -> Iterator[Candidate]:
        for found in self._heap.differences():
            # A package's new attribute is part of an import.
            if not (found.before is ABSENT and found.name in self._attached):
                yield Candidate(
                    found.name,
                    self._tier(found),
                    partial(show_pair, found.before, found.after),
                    _advice(found),
                    found.restore,
                    is_patch=callable(found.before),
                )

    def _subclass_candidates(self) -> Iterator[Candidate]:
        for base, added in subclasses.added_since(self._classes, self._owners):
            names = ", ".join(each.__qualname__ for each in added[:_MOST_SUBCLASSES])
            yield Candidate(
                f"{base.__module__}.{base.__qualname__}{subclasses.ENDING}",
                Tier.OWN if self._owners.is_own(base) else Tier.LIBRARY,
                in_words("as they were", f"also {names}"),
                _SUBCLASS_ADVICE,
                partial(subclasses.forget, added),
            )

    def _tier(self, found: Difference) -> Tier:
        is_module = issubclass(type(found.root), ModuleType)
        is_own = not is_module or self._owners.side_of(file_of(found.root))
        return Tier.OWN if is_own or self._owners.is_patch(found.after) else Tier.LIBRARY

    def _module_candidates(self) -> Iterator[Candidate]:
        for name in {**self._modules, **sys.modules}:
            before, after = self._modules.get(name, ABSENT), sys.modules.get(name, ABSENT)
            if before is not after:
                is_side_effect = before is ABSENT and name.partition(".")[0] in self._modules
                yield Candidate(
                    f"sys.modules[{name!r}]",
                    Tier.IMPORT if is_side_effect else Tier.OWN,
                    partial(show_pair, before, after),
                    "use `with mock.patch.dict(sys.modules, ...)`, or pytest's monkeypatch",
                    partial(put_entry, sys.modules, name, before),
                )
        for name, loaded in self._imports.items():
            sides = in_words("not imported", "imported")
            restore = partial(self._unload, loaded)
            yield Candidate(f"import {name}", Tier.IMPORT, sides, IMPORT_ADVICE, restore)

    def _unload(self, names: list[str]) -> None:
        for name in names:
            sys.modules.pop(name, None)
            package, _, attribute = name.rpartition(".")
            if name in self._attached and package in self._modules:
                namespace_of(self._modules[package]).pop(attribute, None)

    def _may_show(self, root: Any, key: str) -> bool:
        """A key that only exists at run time may be a secret."""
        files = (file_of(root), *self._files)
        return len(key) <= _LONGEST_KEY and any(is_spelled_in(file, key) for file in files)


def _named_modules(modules: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Modules come in the order their imports ended, to name a thing where it is defined."""
    for name, module in modules.items():
        if issubclass(type(module), ModuleType) and name.partition(".")[0] not in OURS:
            if name == "__main__" and (file := file_of(module)):
                yield os.path.basename(file).removesuffix(".py"), module
            else:
                own_name = namespace_of(module).get("__name__", "")
                is_alias = modules.get(own_name) is module
                yield (own_name if is_alias else name), module


def _advice(found: Difference) -> str:
    if found.name in CODEC_TABLES:
        return "nothing takes it out again, so register it at import, or under a name of its own"
    if not issubclass(type(found.root), ModuleType):
        return _FIXTURE_ADVICE
    if found.name.endswith(".get()"):
        return "keep the token that set() returns, and give it to reset() when the test ends"
    return PATCH_ADVICE if callable(found.before) else DEFAULT_ADVICE
