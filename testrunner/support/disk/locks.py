"""Marks a directory as in use, for as long as this process lives."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path

from testrunner.support.system import fcntl


class Lock(Enum):
    HELD = auto()
    TAKEN = auto()  # Another process holds the lock.
    UNSUPPORTED = auto()  # As on Windows, and on some network file systems.


@contextmanager
def locked(directory: Path) -> Iterator[Lock]:
    """Lock the directory itself, since a lock file would end up among a job's artifacts."""
    if not fcntl:
        yield Lock.UNSUPPORTED
        return
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            state = Lock.HELD
        except BlockingIOError:
            state = Lock.TAKEN
        except OSError:
            state = Lock.UNSUPPORTED
        yield state
    finally:
        os.close(descriptor)
