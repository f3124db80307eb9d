"""The channel by which a worker sends messages to the controller.

It is a file, not a pipe: what was written survives a crash, no surviving child can hold it
open, and it can be reopened after a test has closed every descriptor.
"""

import os
from os import close, getpid, write
from os import open as open_descriptor

from testrunner.protocol.from_worker import Message
from testrunner.support.codec import to_line
from testrunner.worker.process.descriptors import identity_of

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class Channel:
    def __init__(self, path: str) -> None:
        self._open(path)

    def move_to(self, path: str) -> None:
        self.close()
        self._open(path)

    def close(self) -> None:
        if identity_of(self._descriptor) == self.identity:  # A test may have closed it already.
            close(self._descriptor)

    def _open(self, path: str) -> None:
        self._path = path
        self._owner = getpid()
        self._descriptor = open_descriptor(path, _FLAGS, 0o600)
        self.identity = identity_of(self._descriptor)

    @property
    def is_ours(self) -> bool:
        """Whether this process may write. A process that a test has forked may not."""
        return getpid() == self._owner

    def adopt(self) -> None:
        """Let this process write. The runner's own forks call it, while their parent waits."""
        self._owner = getpid()

    def send(self, message: Message) -> None:
        self.write(to_line(message))

    def write(self, data: bytes) -> None:
        if not self.is_ours:
            return
        if identity_of(self._descriptor) != self.identity:
            self._descriptor = open_descriptor(self._path, _FLAGS, 0o600)
        while data:
            data = data[write(self._descriptor, data) :]
