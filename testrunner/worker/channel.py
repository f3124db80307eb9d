"""The worker's line to the controller.

It is a file, not a pipe: what was written survives a crash, no surviving child can hold it
open, and it can be reopened after a test has closed every descriptor.
"""

import os
from os import fstat, getpid, write
from os import open as open_descriptor

from testrunner.protocol import Message
from testrunner.support.codec import to_line

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Channel:
    def __init__(self, path: str) -> None:
        self._path = path
        self._owner = getpid()
        self._descriptor = open_descriptor(path, _FLAGS, 0o600)
        self._identity = _file_identity(self._descriptor)

    @property
    def is_ours(self) -> bool:
        """False in a process that a test forked."""
        return getpid() == self._owner

    def adopt(self) -> None:
        """In an isolated child, which speaks while the worker waits for it."""
        self._owner = getpid()

    def send(self, message: Message) -> None:
        self.write(to_line(message))

    def write(self, data: bytes) -> None:
        if not self.is_ours:
            return
        if _file_identity(self._descriptor) != self._identity:
            self._descriptor = open_descriptor(self._path, _FLAGS, 0o600)
        while data:
            data = data[write(self._descriptor, data) :]


def _file_identity(descriptor: int) -> tuple[int, int] | None:
    try:
        status = fstat(descriptor)
    except OSError:
        return None
    return status.st_dev, status.st_ino
