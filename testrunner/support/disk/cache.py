"""Files that only save work, so that one which is damaged or cannot be written counts as none."""

from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from testrunner.support.codec import MISMATCHES, from_json, to_json
from testrunner.support.disk.files import make_ignored_directory, replacing

_Content = TypeVar("_Content")


class Cache(Generic[_Content]):
    def __init__(self, path: Path, kind: type[_Content]) -> None:
        """`kind` is a dataclass with a field `schema`. Its defaults stand for an empty cache."""
        self._path = path
        self._kind = kind

    def load(self) -> _Content:
        with suppress(OSError, *MISMATCHES):
            found = from_json(self._kind, self._path.read_bytes())
            if vars(found)["schema"] == vars(self._kind)["schema"]:
                return found
        return self._kind()

    def save(self, content: _Content) -> None:
        with suppress(OSError):
            make_ignored_directory(self._path.parent)
            with replacing(self._path) as file:
                file.write(to_json(content))

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
