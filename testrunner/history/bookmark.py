"""Stores how far a bisection had come. That is only a lead, and is checked before use."""

import hashlib
from pathlib import Path

from testrunner.support.codec import to_json
from testrunner.support.disk.cache import Cache
from testrunner.support.records import frozen


@frozen
class Bookmark:
    schema: int = 1
    order: tuple[str, ...] = ()
    cleared: tuple[str, ...] = ()  # Other files that had no effect. They are tried last.


def bookmark_of(state: Path, search: object) -> Cache[Bookmark]:
    digest = hashlib.sha256(to_json(search).encode()).hexdigest()[:16]
    return Cache(state / f"bisect-{digest}.json", Bookmark)
