"""Tells that dicts are unchanged without looking at their entries, where CPython allows.

Until 3.14 a dict has a number that changes with every write. Comparing entries instead takes time
by the entry, and in a forked process copies each page that one lies on.
"""

import ctypes
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import cache, partial
from operator import itemgetter
from typing import Any

_WORD = 8
_OFFSET = object.__basicsize__ + _WORD


@cache
def _memory() -> memoryview:
    """All of it but the first word, so that one call can pick any number of versions."""
    return memoryview((ctypes.c_char * 2**57).from_address(_WORD)).cast("B").cast("Q")


class Versions:
    """Of some dicts, which the caller has to keep alive."""

    def __init__(self, dicts: Iterable[dict[Any, Any]]) -> None:
        self._indexes = [(id(mapping) + _OFFSET) // _WORD - 1 for mapping in dicts]
        self._read: Callable[[], Any] = self._reader(self._indexes)
        self._seen = self._read()

    def moved(self) -> list[int]:
        """The positions of those that were written to since the last call."""
        old, self._seen = self._seen, self._read()
        if old == self._seen:
            return []
        return [index for index, version in enumerate(old[:-1]) if version != self._seen[index]]

    def extend(self, other: "Versions") -> None:
        self._indexes += other._indexes
        self._read = self._reader(self._indexes)
        self._seen = (*self._seen[:-1], *other._seen[:-1], self._seen[-1])

    def _reader(self, indexes: list[int]) -> Callable[[], Any]:
        # The first once more, so that the result is always a tuple.
        return partial(itemgetter(*indexes, indexes[0]), _memory())


class ManyVersions(Versions):
    """Ten times as fast for thousands, where NumPy is loaded anyway."""

    def moved(self) -> list[int]:
        old, self._seen = self._seen, self._read()
        return list((old != self._seen).nonzero()[0].tolist())

    def _reader(self, indexes: list[int]) -> Callable[[], Any]:
        numpy = sys.modules["numpy"]
        return partial(numpy.frombuffer(_memory(), numpy.uint64).take, numpy.array(indexes))


def _works() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14):
        return False
    if sysconfig.get_config_var("Py_GIL_DISABLED") or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return False
    sample = {"key": 1}
    versions = Versions([sample])
    is_still = not versions.moved()
    sample["key"] = 2
    return is_still and versions.moved() == [0]


HAS_VERSIONS = _works()
# From 3.13 on, the interpreter writes an instance's attributes without counting.
INSTANCES_HAVE_VERSIONS = HAS_VERSIONS and sys.version_info < (3, 13)
