"""Tells that a dict is unchanged without looking at its entries, where CPython allows.

Until 3.14 a dict has a number that changes with every write. Comparing entries instead takes time
by the entry, and in a forked process copies each page that one lies on.
"""

import ctypes
import sys
import sysconfig
from typing import Any

_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)


def version_cell(mapping: dict[Any, Any]) -> ctypes.c_uint64:
    """Its `value` is the dict's version, for as long as the dict lives."""
    return ctypes.c_uint64.from_address(id(mapping) + _OFFSET)


def _works() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14):
        return False
    if sysconfig.get_config_var("Py_GIL_DISABLED") or ctypes.sizeof(ctypes.c_void_p) != 8:
        return False
    sample = {"key": 1}
    first = version_cell(sample).value
    sample["key"] = 2
    return version_cell(sample).value > first


HAS_VERSIONS = _works()
