"""A copy of the project's directory, from before any test has run."""

import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from testrunner.support.codec import from_json, to_json
from testrunner.support.disk.files import replacing
from testrunner.support.disk.originals import Original, Saved, copy_of, read_original
from testrunner.support.disk.tool_caches import is_cache
from testrunner.support.records import frozen
from testrunner.support.source.ownership import is_environment
from testrunner.support.wording import counted, first_few

_MOST_PATHS = 50_000
_MOST_COPIED = 2**30  # Bytes, and at most a quarter of the free space.
_NOT_THE_PROJECTS = (".git", ".hg", ".tox", ".nox", "node_modules", "site-packages")
_INDEX, _COPIES = "tree.json", "tree"


@frozen
class _Index:
    schema: int = 1
    taken: int = 0  # Nanoseconds.
    paths: tuple[Original, ...] = ()  # Parents come before their children.
    listed: tuple[str, ...] = ()  # The directories of which it has all entries.
    excluded: tuple[str, ...] = ()
    # Other programs keep their files there too, as in a home directory.
    is_shared: bool = False


class Snapshot:
    def __init__(self, directory: Path) -> None:
        """Open the snapshot in this directory. If there is none, no path is known."""
        file = directory / _INDEX
        index = from_json(_Index, file.read_bytes()) if file.exists() else _Index()
        self.is_shared = index.is_shared
        self.taken = index.taken
        self._copies = str(directory / _COPIES)
        self._paths = {original.path: original for original in index.paths}
        self._listed = set(index.listed)
        self._excluded = set(index.excluded)

    def of(self, path: str) -> Saved | None:
        """Return what was at this path, which may be nothing, or None if that is not known."""
        known = path
        while known not in self._paths:
            if _is_left_out(known, self._excluded) or known == os.path.dirname(known):
                return None
            known = os.path.dirname(known)
        if known == path:
            return self._saved(self._paths[path])
        if self._paths[known].is_directory and known not in self._listed:
            return None
        return self._saved(Original(path))

    def changed(self) -> Iterator[Saved]:
        """Yield each path that is not as it was, and each that is new."""
        gone: set[str] = set()
        for path, original in self._paths.items():
            now = Original(path) if os.path.dirname(path) in gone else read_original(path)
            if original.is_directory and not now.is_directory:
                gone.add(path)
            if now != original and not original.is_special:
                saved = self._saved(original)
                if saved.has_changed():
                    yield saved
            if now.is_directory and (path in self._listed or not original.is_directory):
                yield from self._new_in(path)

    def _new_in(self, directory: str) -> Iterator[Saved]:
        for path in _entries(directory, self._excluded):
            if path not in self._paths:
                yield self._saved(Original(path))
                if read_original(path).is_directory:
                    yield from self._new_in(path)

    def _saved(self, original: Original) -> Saved:
        return Saved(original, copy_of(original.path, self._copies))


def take_snapshot(
    top: Path, excluded: Collection[str], directory: Path, notify: Callable[[str], None]
) -> None:
    """Small files are copied first. Those for which there is no room get a hard link."""
    top = top.resolve()
    temporary = Path(tempfile.gettempdir()).resolve()
    left_out = {*map(os.path.realpath, excluded), str(temporary)}
    paths, listed, unread = _walk(str(top), left_out)
    if unread:
        notify(
            f"{top} has over {_MOST_PATHS:,} paths, so there is no copy of "
            f"{first_few([os.path.relpath(path) for path in unread], 3)}; "
            "only what Python's file functions do there is undone"
        )
    (copies := directory / _COPIES).mkdir()
    room = min(_MOST_COPIED, shutil.disk_usage(directory).free // 4)
    linked = []
    for original in sorted(paths.values(), key=lambda original: original.size):
        if not original.is_file:
            continue
        path = original.path
        copy = copy_of(original.path, str(copies))
        room -= original.size
        try:
            if room >= 0:
                shutil.copyfile(path, copy)
            else:
                linked.append(os.path.relpath(path))
                os.link(path, copy)
                paths[path] = replace(read_original(path), is_linked=True)
        except OSError:
            with suppress(OSError):
                os.unlink(copy)  # A part of the file must not be taken for all of it.
    if linked:
        notify(
            f"there is no room to copy {counted(len(linked), 'file')}, so what a test writes into "
            f"them cannot be undone: {first_few(linked[::-1], 3)}"
        )
    index = _Index(
        taken=time.time_ns(),
        paths=tuple(paths.values()),
        listed=tuple(listed),
        excluded=tuple(left_out),
        is_shared=top == temporary or Path.home().resolve().is_relative_to(top),
    )
    with replacing(directory / _INDEX) as file:
        file.write(to_json(index))


def remove_snapshot(directory: Path) -> None:
    """The index is removed first, since it needs the copies."""
    (directory / _INDEX).unlink(missing_ok=True)
    shutil.rmtree(directory / _COPIES, ignore_errors=True)


def _walk(top: str, excluded: set[str]) -> tuple[dict[str, Original], list[str], list[str]]:
    """Walk breadth first. Returns the paths, the directories read, and those left unread."""
    paths = {top: read_original(top)}
    listed = []
    unread = []
    waiting = deque([top])
    while waiting:
        directory = waiting.popleft()
        if (directory != top and is_environment(directory)) or not os.access(directory, os.R_OK):
            continue
        entries = _entries(directory, excluded)
        if len(paths) + len(entries) > _MOST_PATHS:
            unread.append(directory)
            continue
        listed.append(directory)
        for path in entries:
            paths[path] = read_original(path)
            if paths[path].is_directory:
                waiting.append(path)
    return paths, listed, unread


def _entries(directory: str, excluded: set[str]) -> list[str]:
    try:
        paths = [os.path.join(directory, name) for name in sorted(os.listdir(directory))]
    except OSError:
        return []
    return [path for path in paths if not _is_left_out(path, excluded)]


def _is_left_out(path: str, excluded: set[str]) -> bool:
    name = os.path.basename(path)
    return path in excluded or name in _NOT_THE_PROJECTS or is_cache(name)
