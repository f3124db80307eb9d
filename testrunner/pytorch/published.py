"""PyTorch's lists of slow and of disabled tests: reading them, and keeping a copy."""

import json
import re
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from testrunner.errors import UsageError
from testrunner.ids import without_parameters
from testrunner.support.disk.files import SIZE_LIMIT, read_object, replacing

# Maps `test_name (__main__.Class)` to the issue's address and the platforms.
Disabled = dict[str, tuple[str, list[str]]]

_ENTRY = re.compile(r"\s*(\S.*?)\s+\((?:.*\.)?(\w+)\)\s*")
_DEVICE_AND_DTYPE = re.compile(
    r"(?:_(?:cpu|cuda|xpu|mps|meta|hpu|lazy))?_(?:(?:u?int|b?float|complex)\d+|bool)$"
)
_FRESH_SECONDS = 3 * 3600
_TRIES = 3
_TIMEOUT = 5


def class_and_method(key: str) -> tuple[str, str] | None:
    match = _ENTRY.fullmatch(key)
    return (match[2], match[1]) if match else None


def names_in(test_id: str) -> tuple[str, str]:
    """Returns the test's class, or else its module, and its method."""
    plain = without_parameters(test_id)
    *_, owner, method = ["", *plain.split("::")]
    return Path(owner).stem if owner.endswith(".py") else owner, method + test_id[len(plain) :]


class Index:
    """Matches as torch does: the class by prefix, the method with or without device and dtype."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._by_method: dict[str, list[tuple[str, str]]] = {}
        for key in keys:
            if entry := class_and_method(key):
                self._by_method.setdefault(entry[1], []).append((entry[0], key))

    def keys_for(self, owner: str, method: str, is_exact: bool = False) -> list[str]:
        if is_exact:
            return [key for name, key in self._by_method.get(method, ()) if name == owner]
        names = dict.fromkeys((method, _DEVICE_AND_DTYPE.sub("", method)))
        entries = (entry for name in names for entry in self._by_method.get(name, ()))
        return [key for prefix, key in entries if owner.startswith(prefix)]


def read_slow_list(path: str) -> tuple[tuple[str, str], ...]:
    """Returns pairs of a class's name and a method's."""
    entries = []
    for key in read_object(path, "a slow-test list"):
        if not (entry := class_and_method(key)):
            raise UsageError(f"{path}: {key!r} is not of the form 'test_name (__main__.Class)'")
        entries.append(entry)
    return tuple(entries)


def read_disabled_list(path: str, reenabled: Collection[str] = ()) -> Disabled:
    """An entry may begin with the issue's number, as in the published file."""
    disabled = {}
    for key, entry in read_object(path, "a disabled-test list").items():
        match entry:
            case [*numbers, str(url), list(platforms)] if len(numbers) < 2:
                issue = str(numbers[0]) if numbers else url.rstrip("/").rpartition("/")[2]
                if issue not in reenabled:
                    disabled[key] = (url, [str(name).strip().lower() for name in platforms])
            case _:
                raise UsageError(f"{path}: the entry for {key!r} must be [address, [platform]]")
    return disabled


def urls_of(kind: str, urls: Iterable[str]) -> tuple[str, ...]:
    """Picks the addresses of the `slow` or `disabled` list from those that a script downloads."""
    return tuple(url for url in urls if kind in url.rpartition("/")[2])


def refresh(copy: Path, url: str, notify: Callable[[str], None]) -> None:
    """A failure is not fatal: an old copy serves, and without one every test runs."""
    with suppress(OSError):
        if time.time() - copy.stat().st_mtime < _FRESH_SECONDS:
            return
    from http.client import HTTPException
    from urllib.request import urlopen

    for _ in range(_TRIES):
        try:
            with urlopen(url, timeout=_TIMEOUT) as response:
                entries = json.loads(response.read(SIZE_LIMIT))
            content = {key: _as_torch_reads(entry) for key, entry in entries.items()}
            with replacing(copy) as file:
                file.write(json.dumps(content))
            return
        except (OSError, HTTPException, ValueError, AttributeError, RecursionError) as error:
            cause = error
    outcome = "an older copy is used" if copy.exists() else "there is no copy, so it is not applied"
    notify(f"{copy.name} could not be downloaded ({cause}); {outcome}")


def _as_torch_reads(entry: Any) -> Any:
    return entry[-2:] if isinstance(entry, list) else entry
