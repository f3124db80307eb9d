"""A command's temporary directory. One that a killed command has left is removed by the next."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testrunner.support.disk.locks import Lock, locked

_PREFIX = "testrunner-"
_MARK = "scratch-of-testrunner"  # This file is made once the directory is locked.


@contextmanager
def scratch_directory() -> Iterator[Path]:
    _remove_abandoned()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as top,
        locked(Path(top)) as lock,
    ):
        if lock is Lock.HELD:
            Path(top, _MARK).touch()
        scratch = Path(top, "files")
        scratch.mkdir()
        yield scratch


def _remove_abandoned() -> None:
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It may be another user's.
            if (directory / _MARK).exists():
                with locked(directory) as lock:
                    if lock is Lock.HELD:
                        shutil.rmtree(directory)
