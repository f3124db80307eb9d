"""Lists, flushes and redirects the file descriptors that this process has open."""

import gc
import io
import os
import stat
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from os import close, dup2, fstat, get_inheritable, listdir
from os import open as open_descriptor

Identity = tuple[int, int]  # A file's device and inode.

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_MOST_DESCRIPTORS = 256  # This many are tried where the system does not list them.


def identity_of(file: int | str) -> Identity | None:
    try:
        status = fstat(file) if isinstance(file, int) else os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def opened() -> dict[int, Identity]:
    numbers = listdir("/proc/self/fd") if sys.platform == "linux" else range(_MOST_DESCRIPTORS)
    found = ((number, identity_of(number)) for number in map(int, numbers))
    return {number: identity for number, identity in found if identity}


def sockets() -> int:
    if sys.platform != "linux":
        return 0
    modes = []
    for number in opened():
        with suppress(OSError):
            modes.append(fstat(number).st_mode)
    return sum(map(stat.S_ISSOCK, modes))


def unshareable(known: Container[Identity | None]) -> Iterator[str]:
    """Name the sockets, pipes and files whose position a fork would move for its parent too.

    The `known` files are left out.
    """
    import fcntl

    for number, mode in _others(known):
        is_only_written = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
        if stat.S_ISSOCK(mode):
            yield "a socket"
        elif stat.S_ISFIFO(mode):
            yield "a pipe"
        elif stat.S_ISREG(mode) and not is_only_written:
            yield os.readlink(f"/proc/self/fd/{number}")


def flush_files(known: Container[Identity | None]) -> None:
    """Flush the suite's files. After a fork, a buffer would be written twice or not at all."""
    if not any(stat.S_ISREG(mode) for _, mode in _others(known)):
        return
    gc.unfreeze()
    flush_each(value for value in gc.get_objects() if type(value) in _BUFFERED)


def flush_each(files: Iterable[io.IOBase]) -> None:
    for file in files:
        with suppress(Exception):
            file.flush()


def _others(known: Container[Identity | None]) -> Iterator[tuple[int, int]]:
    """Yield each descriptor that is not of a `known` file, with its file's mode."""
    for number, identity in opened().items():
        if identity not in known:
            with suppress(OSError):
                yield number, fstat(number).st_mode


def redirect(files: Mapping[Identity | None, tuple[str, int]]) -> None:
    """Point every descriptor of each given file at the given path, opened with the given flags."""
    before = opened()
    for identity, (path, flags) in files.items():
        if numbers := [number for number in before if before[number] == identity]:
            replacement = open_descriptor(path, flags | os.O_CREAT, 0o600)
            for number in numbers:
                dup2(replacement, number, get_inheritable(number))
            close(replacement)
