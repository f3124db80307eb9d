"""A directory that keeps what paths held before they were changed, so that it can be put back.

Each path's entry is complete before the change goes ahead, so a kill at any moment loses nothing.
`keep` runs in the middle of tests, which may have patched `open` and `os`.
"""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from io import FileIO
from os import fsencode, getpid, link, lstat, readlink, unlink
from shutil import copyfileobj

from testrunner.support.codec import from_json, to_json

_LARGEST = 256 * 2**20
_ENTRY = ".json"


@dataclass(frozen=True)
class Original:
    path: str
    mode: int = 0  # 0 if there was nothing.
    size: int = 0
    modified: int = 0  # Nanoseconds.
    target: str = ""  # Of a link.
    schema: int = 1


class Originals:
    def __init__(self, directory: str) -> None:
        self.directory = directory

    def keep(self, path: str) -> None:
        """Unless this or another process has. Devices, pipes and sockets are left out."""
        entry, now = self.copy_of(path) + _ENTRY, _as_it_is(path)
        is_kind_kept = not now.mode or now.target or stat.S_ISDIR(now.mode) or _is_file(now)
        if _as_it_is(entry).mode or not is_kind_kept:
            return
        if now.size > _LARGEST:
            raise OSError(f"it is larger than the limit of {_LARGEST // 2**20} MiB")
        draft = f"{self.copy_of(path)}.{getpid()}"
        if _is_file(now):
            with FileIO(path) as source, FileIO(draft, "w") as copy:
                copyfileobj(source, copy)
            _publish(draft, self.copy_of(path))
        with FileIO(draft, "w") as file:
            file.write(to_json(now).encode())
        _publish(draft, entry)

    def copy_of(self, path: str) -> str:
        return os.path.join(self.directory, sha256(fsencode(path)).hexdigest()[:32])

    def changed(self) -> list[Original]:
        """Parents come before their children."""
        found = []
        for name in (name for name in os.listdir(self.directory) if name.endswith(_ENTRY)):
            with open(os.path.join(self.directory, name), "rb") as file:
                found.append(from_json(Original, file.read()))
        return sorted(filter(self._differs, found), key=lambda original: original.path)

    def put_back(self, originals: list[Original]) -> list[str]:
        """Returns the paths that had something before, and could not be given it again."""
        for original in reversed(originals):
            now = _as_it_is(original.path)
            if now.mode and (now.target or stat.S_IFMT(now.mode) != stat.S_IFMT(original.mode)):
                # A directory stays if something that nobody has seen coming is in it.
                with suppress(OSError):
                    (os.rmdir if stat.S_ISDIR(now.mode) else os.unlink)(original.path)
        failed = []
        for original in (original for original in originals if original.mode):
            try:
                self._recreate(original)
            except OSError:
                failed.append(original.path)
        return failed

    def forget(self) -> None:
        """The entries first, since each one needs its copy."""
        for name in sorted(os.listdir(self.directory), key=lambda n: not n.endswith(_ENTRY)):
            os.unlink(os.path.join(self.directory, name))

    def _differs(self, original: Original) -> bool:
        now = _as_it_is(original.path)
        if (now.mode, now.size, now.target) != (original.mode, original.size, original.target):
            return True
        if not _is_file(now) or now.modified != original.modified:
            return _is_file(now)
        with FileIO(now.path) as file, FileIO(self.copy_of(now.path)) as copy:
            return file.readall() != copy.readall()

    def _recreate(self, original: Original) -> None:
        path = original.path
        if original.target:
            os.symlink(original.target, path)
            return
        if stat.S_ISDIR(original.mode):
            os.makedirs(path, exist_ok=True)
        else:
            with suppress(FileNotFoundError):
                os.chmod(path, stat.S_IMODE(original.mode) | stat.S_IWUSR)
            shutil.copyfile(self.copy_of(path), path)
            os.utime(path, ns=(original.modified, original.modified))
        os.chmod(path, stat.S_IMODE(original.mode))


def _as_it_is(path: str) -> Original:
    try:
        status = lstat(path)
    except OSError:
        return Original(path)
    if stat.S_ISREG(status.st_mode):
        return Original(path, status.st_mode, status.st_size, status.st_mtime_ns)
    return Original(
        path, status.st_mode, target=readlink(path) if stat.S_ISLNK(status.st_mode) else ""
    )


def _is_file(original: Original) -> bool:
    return stat.S_ISREG(original.mode)


def _publish(draft: str, path: str) -> None:
    """The first to get here has seen the path before anybody changed it."""
    with suppress(FileExistsError):
        link(draft, path)
    unlink(draft)
