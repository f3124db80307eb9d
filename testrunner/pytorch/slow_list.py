"""PyTorch's list of slow tests, which count as periodic."""

import re

from testrunner.errors import UsageError
from testrunner.json_input import read_object

_ENTRY = re.compile(r"\s*(\S.*?)\s+\((?:.*\.)?(\w+)\)\s*")


def read_slow_list(path: str) -> tuple[tuple[str, str], ...]:
    """Pairs of class and method name."""
    entries = []
    for key in read_object(path, "a slow-test list"):
        if not (match := _ENTRY.fullmatch(key)):
            raise UsageError(f"{path}: {key!r} is not of the form 'test_name (__main__.Class)'")
        entries.append((match[2], match[1]))
    return tuple(entries)
