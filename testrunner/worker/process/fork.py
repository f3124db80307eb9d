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
    """Encode a value as its length and its `marshal` data.

    That format holds exactly the types that plugins may send under xdist.
    """
    data = dumps(value)
    return len(data).to_bytes(4, "big") + data


def unframed(data: bytes) -> Iterator[Any]:
    """Decode the values that `framed` has encoded. A truncated last one is ignored."""
    view = memoryview(data)
    start = 0
    while True:
        end = start + 4 + int.from_bytes(view[start : start + 4], "big")
        if end > len(view):
            return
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
        if self.is_child:
            self._reading = from_parent
            self.writing = to_parent
            close(from_child)
            close(to_child)
            gc.freeze()  # A garbage collection would copy every page shared with the parent.
            die_with_parent()
            self._identity = identity_of(self.writing)
            self._exit_handlers = ExitHandlers()
        else:
            self._reading = from_child
            self.writing = to_child
            close(from_parent)
            close(to_parent)

    @property
    def is_connected(self) -> bool:
        """Whether the child still has its pipe, since a test may close any descriptor."""
        return identity_of(self.writing) == self._identity

    def send(self, value: Any) -> None:
        data = framed(value)
        with suppress(OSError):
            while data:
                data = data[write(self.writing, data) :]

    def receive(self, timeout: float | None = None) -> Any:
        """Return the next value, or None if the other process is gone or killed at `timeout`."""
        checks_left = timeout * 1000 / _CHECK_MILLISECONDS if timeout else math.inf
        received = bytearray()
        waiting = _poll()
        waiting.register(self._reading, select.POLLIN)
        while len(received) < (size := 4 + int.from_bytes(received[:4], "big")):
            if self.is_child or waiting.poll(_CHECK_MILLISECONDS):
                wanted = size if len(received) >= 4 else 4
                data = read(self._reading, wanted - len(received))
                if not data:
                    return None
                received += data
            elif self.exit_code is not None:
                return None
            elif checks_left < 1:
                self.timed_out = True
                self.signal(signal.SIGKILL)
                return None
            else:
                checks_left -= 1
                self.exit_code = wait_for_own_fork(self.pid, os.WNOHANG)
        return loads(received[4:])

    def signal(self, number: int) -> None:
        if self.exit_code is None:
            kill(self.pid, number)

    def finish(self) -> int:
        """Let the child tear down what it has set up, and wait for its exit code."""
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
        """Exit on an exception, since the child must never unwind into its parent's code."""
        try:
            yield
        except BaseException:
            traceback.print_exc()
            flush()
            _exit(1)

    def leave(self, before_exit: Callable[[], object]) -> NoReturn:
        """End the child: run its own exit handlers, and then `before_exit`."""
        self._exit_handlers.run_newer(before_exit)

    def take_over(self) -> None:
        """Have the child go on in its parent's place. It will run the exit handlers of both."""
        self._exit_handlers.adopt_older()
        self.close()
