"""Where the runner puts what it takes out of the user's way. Nothing there is ever removed."""

import filecmp
import itertools
import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from testrunner.support.disk.files import make_ignored_directory
from testrunner.support.records import frozen
from testrunner.support.wording import counted, first_few

DISPLACED = "displaced"  # What stood at a path when the runner put something else there.
BEFORE = "before"  # What a path held before a change that the runner has left in place.

_OUTSIDE = "outside"
_MOST_NAMED = 5


@frozen
class Kept:
    """One command's directory, which is made when it is first needed.

    Each time that files are added they get a folder, such as `displaced-3`. Below that, a file has
    its path from `top`; or if it lies elsewhere, its whole path below `outside`.
    """

    directory: str
    top: str

    @classmethod
    def new(cls, state: Path) -> "Kept":
        """`state` is the runner's directory in the project."""
        return cls.named(time.strftime("%Y%m%d-%H%M%S-") + os.urandom(4).hex(), state)

    @classmethod
    def named(cls, name: str, state: Path) -> "Kept":
        directory = state / "kept" / name
        if not os.access(state if state.exists() else state.parent, os.W_OK):
            directory = Path(tempfile.gettempdir(), f"testrunner-{name}", "kept", name)
        return cls(str(directory), os.path.realpath(state.parent))

    def notes(self) -> Iterator[str]:
        """Yield notes that tell the user of all that the directory holds."""
        if displaced := sorted({name for name, _ in self._files(DISPLACED)}):
            yield (
                f"putting files back has displaced {counted(len(displaced), 'file')}, kept in "
                f"{self.directory}: {first_few(displaced, _MOST_NAMED)}"
            )
        before = sorted(self._files(BEFORE))
        for name, place in before[:_MOST_NAMED]:
            yield (
                f"{name} has changed, perhaps not by the tests, and is left as it is; "
                f"what it held before is in {place}"
            )
        if more := before[_MOST_NAMED:]:
            yield f"so it is with {counted(len(more), 'more file')}, in {self.directory}"

    def _files(self, kind: str) -> Iterator[tuple[str, Path]]:
        for folder in Path(self.directory).glob(f"{kind}-*"):
            for place in folder.rglob("*"):
                if place.is_symlink() or not place.is_dir():
                    yield place.relative_to(folder).as_posix(), place


class Folder:
    """One numbered folder in `Kept`, for the files that are kept at one time."""

    def __init__(self, kept: Kept, kind: str, known: Iterable[str] = ()) -> None:
        """`known` are files that are safe already, so that their bytes need not be kept again."""
        self._kept = kept
        self._kind = kind
        self._path: Path | None = None
        self._earlier = list(Path(kept.directory).glob(f"{kind}-*"))
        self._known: defaultdict[int, list[str]] = defaultdict(list)
        for file in known:
            self._known[os.path.getsize(file)].append(file)

    def copy(self, path: str, source: str | None = None) -> Path | None:
        """Keep what the file holds, or what `source` holds for it. Returns where, if it is new."""
        source = source or path
        if self._is_safe(path, source):
            return None
        place = self._place(path)
        shutil.copy2(source, place, follow_symlinks=False)
        return place

    def move(self, path: str) -> None:
        """Take away a file or a link."""
        if self._is_safe(path, path):
            os.unlink(path)
        elif os.lstat(path).st_nlink > 1:
            # If it were moved, it could go on changing through its other hard link.
            shutil.copy2(path, self._place(path), follow_symlinks=False)
            os.unlink(path)
        else:
            shutil.move(path, self._place(path))

    def _is_safe(self, path: str, source: str) -> bool:
        """Whether the content of `source` is empty, or is kept already."""
        versions = [str(folder / self._name(path)) for folder in self._earlier]
        if os.path.islink(source):
            return any(
                os.path.islink(v) and os.readlink(v) == os.readlink(source) for v in versions
            )
        size = os.path.getsize(source)
        return not size or any(are_alike(source, v) for v in (*self._known[size], *versions))

    def _name(self, path: str) -> Path:
        whole = Path(path)
        if whole.is_relative_to(self._kept.top):
            return whole.relative_to(self._kept.top)
        return Path(_OUTSIDE, *whole.parts[1:])

    def _place(self, path: str) -> Path:
        self._path = self._path or self._make()
        place = self._path / self._name(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def _make(self) -> Path:
        """Make the next numbered folder. Several workers may be doing the same."""
        directory = Path(self._kept.directory)
        make_ignored_directory(directory.parent.parent)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        numbers = itertools.count(len(self._earlier) + 1)
        while True:
            path = directory / f"{self._kind}-{next(numbers)}"
            try:
                path.mkdir()
            except FileExistsError:
                continue
            return path


def are_alike(first: str, second: str) -> bool:
    """Whether both are regular files, with the same bytes."""
    if any(os.path.islink(path) or not os.path.isfile(path) for path in (first, second)):
        return False
    filecmp.clear_cache()  # Its cache goes by sizes and times, which a test can preserve.
    return os.path.samefile(first, second) or filecmp.cmp(first, second, shallow=False)
