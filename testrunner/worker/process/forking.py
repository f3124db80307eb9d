"""Reads the controller's orders and forks workers, for both fork servers and hosts."""

import os
import random
import select
import signal
import socket
import sys
import warnings
from _socket import socket as Socket  # Suites that forbid the network patch the public class.
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import _exit
from typing import Any, NoReturn

from testrunner.protocol import with_server
from testrunner.protocol.places import Address
from testrunner.protocol.with_server import ForkRequest, Order, Reply
from testrunner.support.codec import from_line, to_line
from testrunner.worker.process import huge_pages

_fork: Any = getattr(os, "fork", None)  # Tests patch `os`, and Windows has none.


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def fork() -> int:
    """Fork with nothing buffered. The child keeps the state of `random`, which a fork reseeds."""
    flush()
    generator = random.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid: int = _fork()
    if pid == 0:
        random.setstate(generator)
    return pid


class Server:
    def __init__(self, connection: Socket, before_exit: Callable[[], object] | None = None) -> None:
        self._before_exit = before_exit
        self.connection = connection
        self.unread = b""
        self._workers: dict[int, str] = {}

    @classmethod
    def connect(cls, address: Address) -> "Server":
        connection = Socket(socket.AF_UNIX if address.name else socket.AF_INET)
        connection.setblocking(True)
        connection.connect(address.name or ("127.0.0.1", address.port))
        server = cls(connection)
        server.reply(with_server.HostReady(address.token))
        return server

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

    def wait_for_order(self) -> None:
        """Wait for a whole line. Meanwhile, tell the controller of each worker that exits."""
        with ExitStack() as waiting:
            woken = waiting.enter_context(_woken_by_children()) if self._workers else None
            while b"\n" not in self.unread:
                self._report_exits()
                if woken is None or _has_data(self.connection, woken):
                    self._receive()

    def next_line(self) -> bytes:
        self.wait_for_order()
        line, _, self.unread = self.unread.partition(b"\n")
        return line

    def next_order(self) -> Order:
        order: Order = from_line(self.next_line(), Order)
        return order

    def reply(self, reply: Reply) -> None:
        try:
            self.connection.sendall(to_line(reply))
        except OSError:
            self.quit()

    def quit(self) -> NoReturn:
        for pid in self._workers:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        if self._before_exit:
            self._before_exit()
        _exit(0)

    def fork_on_request(self) -> ForkRequest:
        """Fork a worker for each request. This returns only in such a worker."""
        is_collapsed = False
        while True:
            request = self.next_order()
            assert isinstance(request, ForkRequest)
            if request.expected >= huge_pages.WORTHWHILE_FORKS and not is_collapsed:
                huge_pages.collapse()
                is_collapsed = True
            if self.fork_for(request):
                return request

    def fork_for(self, request: ForkRequest) -> bool:
        """Fork a worker. Return True in the worker, and False in the server."""
        if pid := fork():
            self._workers[pid] = request.workplace
            self.reply(with_server.Forked(request.workplace, pid))
            return False
        os.setpgid(0, 0)  # `setsid` would not do, since a session's leader cannot call `setpgrp`.
        self.connection.close()
        return True

    def _report_exits(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self.reply(
                    with_server.Exited(self._workers.pop(pid), os.waitstatus_to_exitcode(status))
                )

    def _receive(self) -> None:
        try:
            data = self.connection.recv(65536)
        except OSError:
            data = b""
        if not data:
            self.quit()
        self.unread += data


@contextmanager
def _woken_by_children() -> Iterator[int]:
    """Yield a descriptor that becomes readable when a child exits."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    previous_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    previous_wakeup = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    try:
        yield woken
    finally:
        signal.set_wakeup_fd(previous_wakeup)
        signal.signal(signal.SIGCHLD, previous_handler)
        os.close(woken)
        os.close(wake)


def _has_data(connection: Socket, woken: int) -> bool:
    """Wait until the connection has data or a child exits. Return whether there is data."""
    waiting = select.poll()
    waiting.register(woken, select.POLLIN)
    waiting.register(connection, select.POLLIN)
    ready = [descriptor for descriptor, _ in waiting.poll()]
    if woken in ready:
        os.read(woken, 4096)
    return connection.fileno() in ready
