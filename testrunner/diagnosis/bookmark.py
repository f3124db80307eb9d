"""The smallest order that a search had reached, so that it can go on from there."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testrunner.codec import MISMATCHES, from_json, to_json
from testrunner.diagnosis.trials import Order
from testrunner.files import replacing

SCHEMA = 1


@dataclass(frozen=True)
class _Saved:
    schema: int
    order: tuple[str, ...]


class Bookmark:
    """It is only a lead, and is checked before use. So a damaged one counts as none."""

    def __init__(self, directory: Path, search: object) -> None:
        digest = hashlib.sha256(to_json(search).encode()).hexdigest()[:16]
        self._path = directory / f"bisect-{digest}.json"

    def load(self) -> Order:
        with suppress(OSError, *MISMATCHES):
            saved = from_json(_Saved, self._path.read_bytes())
            return saved.order if saved.schema == SCHEMA else ()
        return ()

    def save(self, order: Order) -> None:
        with replacing(self._path) as file:
            file.write(to_json(_Saved(SCHEMA, order)))

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
