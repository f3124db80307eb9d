"""Classes that a test has defined, and that their bases still list."""

import gc
import weakref
from collections.abc import Iterator, Mapping, Sequence

from testrunner.state.owners import Owners

ENDING = ".__subclasses__()"


def all_classes() -> dict[int, type]:
    """Every class, keyed by its id, since a metaclass may have its own idea of equality."""
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        cls = waiting.pop()
        if id(cls) not in found:
            found[id(cls)] = cls
            waiting += type.__subclasses__(cls)
    return found


def added_since(known: Mapping[int, type], owners: Owners) -> Iterator[tuple[type, list[type]]]:
    """Each known class that the project's code has derived from since, with those subclasses."""
    for base in known.values():
        if base is not object:
            children: list[type] = type.__subclasses__(base)
            if added := [cls for cls in children if id(cls) not in known and owners.is_own(cls)]:
                yield base, added


def forget(classes: Sequence[type]) -> None:
    """A class keeps its subclasses in a dict of weak references, which only the collector shows."""
    gc.unfreeze()
    references = [weakref.ref(cls) for cls in classes]
    for table in gc.get_referrers(*references):
        for cls, reference in zip(classes, references, strict=True):
            if type(table) is dict and table.get(id(cls)) is reference:
                del table[id(cls)]
