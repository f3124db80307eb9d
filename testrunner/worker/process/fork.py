"""A fork that runs some tests for its parent: a file's, a piece, a trial, a class or one test."""

import gc
import math
import os
import select
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from marshal import dumps, loads
from os import _exit, close, kill, pipe, read, write
from typing import Any, NoReturn

from testrunner.worker.process.children import wait_for_own_fork
from testrunner.worker.process.descriptors import identity_of
from testrunner.worker.process.forking import flush, fork
from testrunner.worker.process.lifetime import ExitHandlers, die_with_parent

_CHECK_MILLISECONDS = 20  # Something that a test has started may keep the pipe open.
_poll: Any = getattr(select, "poll", None)  # Tests patch `select`, and Windows has none.


def framed(value: Any) -> bytes:
    """In `marshal`'s format. That holds just the types that plugins may send under xdist."""
    data = dumps(value)
    return len(data).to_bytes(4, "big") + data


def unframed(data: bytes) -> Iterator[Any]:
    """Without one that is cut off."""
    view, start = memoryview(data), 0
    while (end := start + 4 + int.from_bytes(view[start : start + 4], "big")) <= len(view):
        yield loads(view[start + 4 : end])
        start = end


class Fork:
    """Both processes return from the constructor, each with its own end of two pipes."""

    def __init__(self) -> None:
        self.exit_code: int | None = None
        self.timed_out = False
        from_child, to_parent = pipe()
        from_parent, to_child = pipe()
        self.pid = fork()
        self.is_child = self.pid == 0
        ends = [(from_child, to_child), (from_parent, to_parent)]
        self._reading, self.writing = ends.pop(self.is_child)
        for other in ends[0]:
            close(other)
        if self.is_child:
            gc.freeze()  # Or a collection would copy every page that it shares with its parent.
            die_with_parent()
            self._identity = identity_of(self.writing)
            self._exit_handlers = ExitHandlers()

    @property
    def is_connected(self) -> bool:
        """In the child, where a test may have closed any descriptor."""
        return identity_of(self.writing) == self._identity

    def send(self, value: Any) -> None:
        data = framed(value)
        with suppress(OSError):
            while data:
                data = data[write(self.writing, data) :]

    def receive(self, timeout: float | None = None) -> Any:
        """None if the other has gone, or if the child was killed for taking too long."""
        checks_left = timeout * 1000 / _CHECK_MILLISECONDS if timeout else math.inf
        received, waiting = bytearray(), _poll()
        waiting.register(self._reading, select.POLLIN)
        while len(received) < (size := 4 + int.from_bytes(received[:4], "big")):
            if self.is_child or waiting.poll(_CHECK_MILLISECONDS):
                wanted = size if len(received) >= 4 else 4
                if not (data := read(self._reading, wanted - len(received))):
                    return None
                received += data
            elif self.exit_code is not None:
                return None
            elif (checks_left := checks_left - 1) < 0:
                self.timed_out = True
                self.signal(signal.SIGKILL)
                return None
            else:
                self.exit_code = wait_for_own_fork(self.pid, os.WNOHANG)
        return loads(received[4:])

    def signal(self, number: int) -> None:
        if self.exit_code is None:
            kill(self.pid, number)

    def finish(self) -> int:
        """Lets the child tear down what it has set up, and waits for it."""
        close(self.writing)
        try:
            while self.exit_code is None:
                self.exit_code = wait_for_own_fork(self.pid)
        finally:
            close(self._reading)
        return self.exit_code

    def close(self) -> None:
        close(self.writing)
        close(self._reading)

    @contextmanager
    def ending_on_error(self) -> Iterator[None]:
        """The child must never unwind into its parent's code."""
        try:
            yield
        except BaseException:
            traceback.print_exc()
            flush()
            _exit(1)

    def leave(self, last_words: Callable[[], object]) -> NoReturn:
        self._exit_handlers.run_newer(last_words)

    def take_over(self) -> None:
        """The child goes on in its parent's place, and will end all that either has begun."""
        self._exit_handlers.adopt_older()
        self.close()
