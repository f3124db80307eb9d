"""Reads a collected test's metadata from its live function, classes and module."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, TypeVar

import pytest

from testrunner import metadata
from testrunner.errors import MetadataError
from testrunner.metadata import Frequency, Hardware, Requirement
from testrunner.protocol.to_worker import Conventions
from testrunner.selection import HOST_VARIANTS, Traits
from testrunner.worker.devices import torch_classes

_Parsed = TypeVar("_Parsed")
_ATTRIBUTES = frozenset({*metadata.PARSERS, "hw_classification"})


class TraitReader:
    def __init__(self, slow_tests: Iterable[tuple[str, str]], conventions: Conventions) -> None:
        self._conventions = conventions
        # Members of PyTorch's `hw_classification` enum that the runner does not know. Their tests
        # are unclassified.
        self.unknown_kinds: set[str] = set()
        self._slow_classes: dict[str, list[str]] = {}
        for class_name, method in slow_tests:
            self._slow_classes.setdefault(method, []).append(class_name)
        self._by_parent: dict[object, Traits] = {}

    def traits(self, item: pytest.Item) -> Traits:
        function = _function(item)
        declares = not _ATTRIBUTES.isdisjoint(getattr(function, "__dict__", ()))
        traits = self._declared(item, [function]) if declares else self._inherited(item)
        if traits.needs_just_one and torch_classes.takes_several_devices(function):
            traits = replace(traits, needs_just_one=False)
        # Such a test skips itself outside periodic jobs, so no other frequency would ever run it.
        if not traits.frequency.is_periodic and self._is_slow(item, function, traits):
            return replace(traits, frequency=Frequency.PERIODIC_DAILY)
        return traits

    def differs_from_class(self, item: pytest.Item) -> bool:
        try:
            return self.traits(item) != self._inherited(item)
        except MetadataError:
            return False

    def _inherited(self, item: pytest.Item) -> Traits:
        key = (item.parent, item.get_closest_marker("multigpu") is not None)
        if key not in self._by_parent:
            self._by_parent[key] = self._declared(item, [])
        return self._by_parent[key]

    def _declared(self, item: pytest.Item, functions: list[object]) -> Traits:
        cls = getattr(item, "cls", None)
        stated = getattr(cls, "hw_classification", None)
        if isinstance(stated, Enum) and metadata.parse_classification(stated) is None:
            self.unknown_kinds.add(stated.name)
        is_marked = item.get_closest_marker("multigpu") is not None
        if cls is None and self._conventions.marks_functions_multigpu:
            is_marked = False
        return _declared(item, functions, is_marked)

    def _is_slow(self, item: pytest.Item, function: object, traits: Traits) -> bool:
        if item.get_closest_marker("periodic") or torch_classes.is_slow_test(function):
            return True
        # PyTorch's slow list gives a class's prefix, and a method with or without device and dtype.
        class_name = getattr(getattr(item, "cls", None), "__name__", "")
        names = {item.name, item.name.rpartition(f"_{traits.variant}")[0]}
        listed = (prefix for name in names for prefix in self._slow_classes.get(name, ()))
        if self._conventions.lists_by_prefix or traits.variant:
            return any(map(class_name.startswith, listed))
        return class_name in listed


def _function(item: pytest.Item) -> object:
    """The test's function, without making the instance that `item.obj` would."""
    if not isinstance(item, pytest.Function):
        return None
    return getattr(item.cls or item.module, item.originalname, None)


def _declared(item: pytest.Item, functions: list[object], is_multigpu: bool) -> Traits:
    owners = list(functions)  # The nearest declaration wins.
    if isinstance(item, pytest.Function):
        for node in reversed(item.listchain()):
            if isinstance(node, pytest.Class):
                owners += inspect.getmro(node.obj)
        owners.append(item.module)
    cls = getattr(item, "cls", None)
    variant = torch_classes.variant(cls)
    hardware, has_ci_hardware = _hardware(owners)
    if hardware is None and variant:
        hardware = Requirement(Hardware.DEVICE_GENERIC)
    elif hardware and variant and _is_vendor_variant(item, owners, hardware, variant):
        kind = hardware.kind if hardware.kind.is_specific else Hardware.DEVICE_SPECIFIC
        hardware = Requirement(kind, (variant,))
    is_guessable = not has_ci_hardware and hardware != Requirement(Hardware.GENERIC)
    min_devices = _read(owners, "ci_min_devices", metadata.parse_min_devices)
    is_multi = bool(hardware and hardware.kind.is_multi_device)
    # Only `ci_hardware` implies one device. PyTorch's own labels have no other kind for a class
    # with a test or two for several cards.
    is_single_by_default = has_ci_hardware and hardware == Requirement(Hardware.DEVICE_GENERIC)
    is_single = min_devices == 1 if min_devices else is_single_by_default
    return Traits(
        hardware=hardware,
        needs_just_one=is_single and not is_multi,
        frequency=_read(owners, "ci_frequency", metadata.parse_frequency) or Frequency.PULL,
        min_devices=min_devices,
        variant=variant,
        isolation=_read(owners, "ci_isolation", metadata.parse_isolation),
        uses_several_devices=is_guessable and (is_multigpu or torch_classes.is_multi_device(cls)),
    )


def _is_vendor_variant(
    item: Any, owners: Sequence[object], label: Requirement, variant: str
) -> bool:
    """Whether the test was generated on purpose for a device that its label does not foresee."""
    is_excluded = label.kind is Hardware.GENERIC or variant not in (label.devices or [variant])
    if not is_excluded or variant in ("cuda", "cpu", *HOST_VARIANTS):
        return False
    labelled = next(o for o in owners if {"ci_hardware", "hw_classification"} & vars(o).keys())
    is_borrowed = getattr(labelled, "__module__", None) not in (None, item.module.__name__)
    stem = re.sub(f"(?:{variant}|privateuse1)$", "", item.cls.__name__, flags=re.IGNORECASE)
    # Unless it is told for which devices, PyTorch generates a class for the CPU too.
    return f"{stem}CPU" not in vars(item.module) or (is_borrowed and bool(label.devices))


def _hardware(owners: Sequence[object]) -> tuple[Requirement | None, bool]:
    """The requirement, and whether `ci_hardware` gave it.

    PyTorch's `hw_classification` has no multi-device kind.
    """
    for owner in owners:
        if "ci_hardware" in vars(owner):
            hardware = _read([owner], "ci_hardware", metadata.parse_hardware)
            return hardware, hardware is not None
        if "hw_classification" in vars(owner):
            return _read([owner], "hw_classification", metadata.parse_classification), False
    return None, False


def _read(
    owners: Sequence[object], name: str, parse: Callable[[object], _Parsed]
) -> _Parsed | None:
    for owner in owners:
        if name in vars(owner):
            value = vars(owner)[name]
            try:
                return None if value is None else parse(value)
            except MetadataError as error:
                raise MetadataError(f"{_place(owner, name)}: {error}", name) from None
    return None


def _place(owner: Any, name: str) -> str:
    """The file and line that set the attribute, as near as the source tells."""
    # A generated class has no source; its module has the class that it was copied from.
    candidates: tuple[Any, ...] = (owner, inspect.getmodule(owner))
    for candidate in candidates:
        try:
            lines, first = inspect.getsourcelines(candidate)
            path = inspect.getsourcefile(inspect.unwrap(candidate))
        except (OSError, TypeError):
            continue
        offsets = (n for n, line in enumerate(lines) if re.search(rf"\b{name}\b", line))
        return f"{path}:{max(first, 1) + next(offsets, 0)}"
    return repr(owner)
