"""Tells that dicts are unchanged without looking at their entries, where CPython allows.

Until 3.14 a dict has a number that changes with every write. Comparing entries instead takes time
by the entry, and in a forked process copies each page that one lies on.
"""

import ctypes
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache, partial
from itertools import compress, count
from operator import ne
from typing import Any

_WORD = 8
_OFFSET = object.__basicsize__ + _WORD


@cache
def _memory() -> memoryview:
    """A view of all memory but the first word, whose address is the null pointer."""
    return memoryview((ctypes.c_char * 2**57).from_address(_WORD)).cast("B").cast("Q")


def _index_of(mapping: dict[Any, Any]) -> int:
    return (id(mapping) + _OFFSET) // _WORD - 1


class Versions:
    """Tracks the version numbers of some dicts, which the caller has to keep alive."""

    def __init__(self, dicts: Iterable[dict[Any, Any]]) -> None:
        self._words = [_memory()[index : index + 1] for index in map(_index_of, dicts)]
        self._seen = b"".join(self._words)

    def moved(self) -> list[int]:
        """The positions of the dicts that were written to since the last call."""
        old, self._seen = self._seen, b"".join(self._words)
        if old == self._seen:
            return []
        pairs = map(ne, memoryview(old).cast("Q"), memoryview(self._seen).cast("Q"))
        return list(compress(count(), pairs))

    def extend(self, other: "Versions") -> None:
        self._words += other._words
        self._seen += other._seen


class ManyVersions(Versions):
    """Uses NumPy, which is several times as fast for thousands of dicts. It is never extended.

    It is only for a process that has loaded NumPy anyway.
    """

    def __init__(self, dicts: Iterable[dict[Any, Any]]) -> None:
        numpy = sys.modules["numpy"]
        indexes = numpy.array(list(map(_index_of, dicts)))
        self._read = partial(numpy.frombuffer(_memory(), numpy.uint64).take, indexes)
        self._array = self._read()

    def moved(self) -> list[int]:
        old, self._array = self._array, self._read()
        return list((old != self._array).nonzero()[0].tolist())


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
