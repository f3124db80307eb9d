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


def version_reader(dicts: Iterable[dict[Any, Any]]) -> Callable[[], tuple[int, ...]]:
    """The caller must keep the dicts alive. The last version comes twice, so that it is a tuple."""
    indexes = [(id(mapping) + _OFFSET) // _WORD - 1 for mapping in dicts]
    return partial(itemgetter(*indexes, indexes[-1]), _memory())


def _works() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14):
        return False
    if sysconfig.get_config_var("Py_GIL_DISABLED") or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return False
    sample = {"key": 1}
    read = version_reader([sample])
    first = read()
    sample["key"] = 2
    return read() > first


HAS_VERSIONS = _works()
