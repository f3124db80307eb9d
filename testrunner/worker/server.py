"""The fork server: import once, then fork a worker for each request."""

import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from testrunner import protocol
from testrunner.protocol import ForkRequest, Reply
from testrunner.state.named import registry, torch_compiler
from testrunner.state.objects import namespaces
from testrunner.support.codec import from_json, to_line
from testrunner.worker import fork_safety, huge_pages, measuring
from testrunner.worker.lifetime import QuickExit
from testrunner.worker.preload import Preloaded
from testrunner.worker.session import Inheritance, work
from testrunner.worker.warm_pytest import WarmPytest


def main() -> None:
    """Serves until the controller hangs up. Only a forked worker returns, to exit as a cold one."""
    quick_exit = QuickExit()
    server = _Server(socket.socket(fileno=int(sys.argv[1])), quick_exit.clean_up_server)
    warmup = from_json(protocol.Warmup, server.next_line())
    gc.disable()
    gc.freeze()  # Or the end of pytest's rehearsal would go through all that is imported.
    try:
        measuring.start(warmup.measuring)
        inheritance = Inheritance(
            WarmPytest(warmup.pytest_args), Preloaded(warmup.layers), quick_exit
        )
        registry.entry_points()
        namespaces.watch_loaded_modules()
        torch_compiler.read_defaults()
        obstacle = fork_safety.obstacle()
    except Exception as error:
        obstacle = f"its imports failed ({type(error).__name__}: {error})"
    if obstacle:
        server.reply(protocol.Refused(obstacle))
        server.quit()
    quick_exit.note_inheritance()
    inheritance.preloaded.hide()
    # A collection in a worker would write to, and so copy, the pages of all these objects.
    gc.freeze()
    gc.enable()
    request = server.fork_on_request()
    quick_exit.arm()
    work(protocol.Workplace(request.workplace), inheritance)


class _Server:
    def __init__(self, connection: socket.socket, before_exit: Callable[[], None]) -> None:
        self._before_exit = before_exit
        connection.set_inheritable(False)
        self._connection = connection
        self._received = b""
        self._workers: dict[int, str] = {}

    def next_line(self) -> bytes:
        while b"\n" not in self._received:
            self._receive()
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
        os._exit(0)

    def fork_on_request(self) -> ForkRequest:
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        previous_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        previous_wakeup = signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        sys.stdout.flush()
        sys.stderr.flush()
        self.reply(protocol.Ready())
        is_collapsed = False
        while True:
            while b"\n" not in self._received:
                self._wait(woken)
            request = from_json(ForkRequest, self.next_line())
            if request.expected >= huge_pages.WORTHWHILE_FORKS and not is_collapsed:
                huge_pages.collapse()
                is_collapsed = True
            pid = os.fork()
            if pid == 0:
                break
            self._workers[pid] = request.workplace
            self.reply(protocol.Forked(request.workplace, pid))
        os.setsid()
        signal.set_wakeup_fd(previous_wakeup)
        signal.signal(signal.SIGCHLD, previous_handler)
        os.close(woken)
        os.close(wake)
        self._connection.close()
        log = os.open(request.log, os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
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
                    protocol.Exited(self._workers.pop(pid), os.waitstatus_to_exitcode(status))
                )

    def _receive(self) -> None:
        try:
            data = self._connection.recv(65536)
        except OSError:
            data = b""
        if not data:
            self.quit()
        self._received += data
