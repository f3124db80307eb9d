"""What this process has open. Listing that needs Linux, as forking does."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import fstat, listdir

Identity = tuple[int, int]

_STATELESS = ("/dev/null", "/dev/urandom", "/dev/random")


def identity_of(file: int | str) -> Identity | None:
    try:
        status = fstat(file) if isinstance(file, int) else os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def opened() -> dict[int, Identity]:
    found = ((number, identity_of(number)) for number in map(int, listdir("/proc/self/fd")))
    return {number: identity for number, identity in found if identity}


def sockets() -> int:
    if sys.platform != "linux":
        return 0
    modes = []
    for number in opened():
        with suppress(OSError):
            modes.append(fstat(number).st_mode)
    return sum(map(stat.S_ISSOCK, modes))


def unshareable(known: set[Identity | None]) -> Iterator[str]:
    """Besides these, the files, pipes and sockets at which two forks would disturb each other."""
    import fcntl

    for number, identity in opened().items():
        with suppress(OSError):
            name, mode = os.readlink(f"/proc/self/fd/{number}"), fstat(number).st_mode
            is_log = stat.S_ISREG(mode) and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND
            if not (identity in known or is_log or name in _STATELESS):
                yield name if name.startswith("/") else f"a {name.partition(':')[0]}"


def redirect(files: Mapping[Identity | None, tuple[str, int]]) -> None:
    """Each descriptor of one of these files gets that path instead, opened with those flags."""
    before = opened()
    for identity, (path, flags) in files.items():
        if numbers := [number for number in before if before[number] == identity]:
            replacement = os.open(path, flags | os.O_CREAT, 0o600)
            for number in numbers:
                os.dup2(replacement, number, os.get_inheritable(number))
            os.close(replacement)
