"""Forks a worker for each request of the controller. Fork servers and hosts both serve by this."""

import os
import random
import select
import signal
import socket
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from os import _exit
from typing import NoReturn

from testrunner.protocol import with_server
from testrunner.protocol.with_server import ForkRequest, Reply
from testrunner.support.codec import from_json, to_line
from testrunner.worker import huge_pages

_fork = getattr(os, "fork", int)  # Tests patch `os`, and Windows has none.


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def fork() -> int:
    """The child has nothing buffered, and Python's generator as it was, which a fork reseeds."""
    flush()
    generator = random.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = _fork()
    if pid == 0:
        random.setstate(generator)
    return pid


class Server:
    def __init__(self, connection: socket.socket, before_exit: Callable[[], object] = bool) -> None:
        self._before_exit = before_exit
        connection.set_inheritable(False)
        self._connection = connection
        self._received = b""
        self._workers: dict[int, str] = {}

    def wait_for_request(self) -> None:
        while b"\n" not in self._received:
            self._receive()

    def next_line(self) -> bytes:
        self.wait_for_request()
        line, _, self._received = self._received.partition(b"\n")
        return line

    def reply(self, reply: Reply) -> None:
        try:
            self._connection.sendall(to_line(reply))
        except OSError:
            self.quit()

    def quit(self) -> NoReturn:
        for pid in self._workers:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
        self._before_exit()
        _exit(0)

    def fork_on_request(
        self, objection: Callable[[], str] = str, files: tuple[str, ...] = ()
    ) -> ForkRequest:
        """Returns only in a forked worker."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        previous_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        previous_wakeup = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self.reply(with_server.Ready(files))
        is_collapsed = False
        while True:
            while b"\n" not in self._received:
                self._wait(woken)
            request = from_json(ForkRequest, self.next_line())
            if reason := objection():
                self.reply(with_server.Declined(request.workplace, reason))
                continue
            if request.expected >= huge_pages.WORTHWHILE_FORKS and not is_collapsed:
                huge_pages.collapse()
                is_collapsed = True
            if (pid := fork()) == 0:
                break
            self._workers[pid] = request.workplace
            self.reply(with_server.Forked(request.workplace, pid))
        os.setpgid(0, 0)  # Not a session, whose leader may not call `os.setpgrp`.
        signal.set_wakeup_fd(previous_wakeup)
        signal.signal(signal.SIGCHLD, previous_handler)
        os.close(woken)
        os.close(wake)
        self._connection.close()
        return request

    def _wait(self, woken: int) -> None:
        ready = select.poll()
        ready.register(woken, select.POLLIN)
        ready.register(self._connection, select.POLLIN)
        for descriptor, _ in ready.poll():
            if descriptor == woken:
                os.read(woken, 4096)
                self._report_exits()
            else:
                self._receive()

    def _report_exits(self) -> None:
        for pid in list(self._workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                self.reply(
                    with_server.Exited(self._workers.pop(pid), os.waitstatus_to_exitcode(status))
                )

    def _receive(self) -> None:
        try:
            data = self._connection.recv(65536)
        except OSError:
            data = b""
        if not data:
            self.quit()
        self._received += data
