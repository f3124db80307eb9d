"""Saves what paths held before they were changed, and restores it.

Each path's entry is complete before the change goes ahead, so a kill at any moment loses nothing.
`Originals.keep` runs in the middle of tests, which may have patched `open` and `os`.
"""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from hashlib import sha256
from io import FileIO
from os import fsencode, getpid, link, lstat, readlink, unlink
from shutil import copyfileobj

from testrunner.support.codec import from_json, to_json
from testrunner.support.disk.kept import DISPLACED, Folder, Kept, are_alike
from testrunner.support.records import frozen

_LARGEST = 256 * 2**20  # The most bytes to copy for each probe. A larger file gets a hard link.
_ENTRY = ".json"


@frozen
class Original:
    path: str
    mode: int = 0  # 0 if there was nothing.
    size: int = 0
    modified: int = 0  # Nanoseconds.
    target: str = ""  # Set if the path was a symbolic link.
    inode: int = 0
    status_changed: int = 0  # Nanoseconds.
    # Its copy is a hard link, which survives a rename or a removal but not a write.
    is_linked: bool = field(default=False, compare=False)
    schema: int = 1

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        """Whether it is a device, a pipe or a socket."""
        return bool(self.mode) and not (self.is_file or self.is_directory or self.target)


@frozen
class Saved:
    original: Original
    copy: str  # Where its bytes are, if it was a file.

    @property
    def path(self) -> str:
        return self.original.path

    def has_bytes(self) -> bool:
        """Whether it was a file, and the copy still holds what that held."""
        original = self.original
        copy = read_original(self.copy)
        if original.is_linked:
            return (copy.size, copy.modified) == (original.size, original.modified)
        return original.is_file and copy.is_file

    def can_be_restored(self) -> bool:
        return self.has_bytes() or not self.original.is_file

    def has_changed(self) -> bool:
        original = self.original
        now = read_original(self.path) if _is_reached_directly(self.path) else Original(self.path)
        for name in ("mode", "size", "modified", "target"):
            if getattr(now, name) != getattr(original, name):
                return True
        return self.has_bytes() and not are_alike(self.path, self.copy)


class Originals:
    """A directory of saved originals, to which several processes may add."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def keep(self, path: str) -> None:
        """Save the path, unless some process has. Devices, pipes and sockets are skipped."""
        copy = copy_of(path, self.directory)
        now = read_original(path)
        if now.is_special or read_original(copy + _ENTRY).mode:
            return
        draft = f"{copy}.{getpid()}"
        if now.size > _LARGEST:
            now = replace(now, is_linked=True)
            with suppress(FileExistsError):
                link(path, copy)
        elif now.is_file:
            with FileIO(path) as source, FileIO(draft, "w") as file:
                copyfileobj(source, file)
            _publish(draft, copy)
        with FileIO(draft, "w") as file:
            file.write(to_json(now).encode())
        _publish(draft, copy + _ENTRY)

    def saved(self) -> list[Saved]:
        found = []
        for name in (name for name in os.listdir(self.directory) if name.endswith(_ENTRY)):
            with open(os.path.join(self.directory, name), "rb") as file:
                original = from_json(Original, file.read())
            found.append(Saved(original, copy_of(original.path, self.directory)))
        return sorted(found, key=lambda saved: saved.path)

    def changed(self) -> list[Saved]:
        return [saved for saved in self.saved() if saved.has_changed()]

    def forget(self) -> None:
        """Delete all that was saved. The entries go first, since each one needs its copy."""
        for name in sorted(os.listdir(self.directory), key=lambda n: not n.endswith(_ENTRY)):
            os.unlink(os.path.join(self.directory, name))


def copy_of(path: str, directory: str) -> str:
    return os.path.join(directory, sha256(fsencode(path)).hexdigest()[:32])


def read_original(path: str) -> Original:
    try:
        status = lstat(path)
        target = readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    except OSError:
        return Original(path)
    if not stat.S_ISREG(status.st_mode):
        return Original(path, status.st_mode, target=target)
    facts = (status.st_mode, status.st_size, status.st_mtime_ns)
    return Original(path, *facts, inode=status.st_ino, status_changed=status.st_ctime_ns)


def put_back(changed: Sequence[Saved], kept: Kept) -> None:
    """Restore the paths. What is there now is saved in `kept` first; where that fails, it stays."""
    parents_first = sorted(filter(Saved.can_be_restored, changed), key=lambda saved: saved.path)
    displaced = Folder(kept, DISPLACED, [x.copy for x in parents_first if x.has_bytes()])
    cleared = []
    for saved in reversed(parents_first):
        with suppress(OSError):
            _make_room(saved.original, displaced)
            cleared.append(saved)
    for saved in reversed(cleared):
        with suppress(OSError):
            _recreate(saved)


def _make_room(original: Original, displaced: Folder) -> None:
    path = original.path
    now = read_original(path)
    if not now.mode or not _is_reached_directly(path):
        return
    if now.is_directory:
        if not original.is_directory:
            os.rmdir(path)  # This fails if the directory holds something that is not undone.
    elif now.is_special:
        os.unlink(path)
    elif not _is_the_same_file(now, original):
        displaced.move(path)
    elif not original.is_linked:
        displaced.copy(path)  # The file is rewritten in place, to keep its links and its owner.


def _recreate(saved: Saved) -> None:
    original = saved.original
    path = saved.path
    if not original.mode or not _is_reached_directly(path):
        return
    if original.target:
        os.symlink(original.target, path)
        return
    if original.is_directory:
        os.makedirs(path, exist_ok=True)
    elif original.is_linked:
        if not _is_the_same_file(read_original(path), original):
            os.link(saved.copy, path)
    else:
        if _is_the_same_file(read_original(path), original):
            os.chmod(path, stat.S_IMODE(original.mode) | stat.S_IWUSR)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        shutil.copyfile(saved.copy, path)
        os.utime(path, ns=(original.modified, original.modified))
    os.chmod(path, stat.S_IMODE(original.mode))


def _is_the_same_file(now: Original, original: Original) -> bool:
    return now.is_file and original.is_file and now.inode == original.inode


def _is_reached_directly(path: str) -> bool:
    """False if a link has taken the place of a directory above it, and leads somewhere else."""
    directory = os.path.dirname(path)
    return os.path.realpath(directory) == directory


def _publish(draft: str, path: str) -> None:
    """Give the draft its name, unless that is taken: the first writer saw the unchanged path."""
    with suppress(FileExistsError):
        link(draft, path)
    unlink(draft)
