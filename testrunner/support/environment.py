"""Changes to the environment's variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

Changes = dict[str, str | None]  # None removes the variable.


def difference(before: Mapping[str, str], after: Mapping[str, str]) -> Changes:
    names = {*before, *after}
    return {name: after.get(name) for name in names if before.get(name) != after.get(name)}


def apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def changed(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)
