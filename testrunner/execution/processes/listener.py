"""The socket to which processes of the run connect in order to serve as hosts."""

import os
import selectors
import socket
import sys
from contextlib import suppress

from testrunner.execution.processes.fork_client import ForkServer, Process
from testrunner.protocol.places import Address
from testrunner.protocol.with_server import HostReady
from testrunner.support.codec import to_line

_TOKEN_BYTES = 16
_GREETING_SIZE = len(to_line(HostReady("00" * _TOKEN_BYTES)))


class Listener:
    """Any program on the machine can connect. It is heard only after it has given a token."""

    def __init__(self, selector: selectors.BaseSelector) -> None:
        self._selector = selector
        self._expected: dict[bytes, Process] = {}  # The key is the first line that it will send.
        self._unidentified: dict[socket.socket, bytes] = {}
        self._name = ""
        self._port = 0
        if sys.platform == "linux":
            self._name = f"\0testrunner-{os.urandom(_TOKEN_BYTES).hex()}"
            self._socket = socket.create_server(self._name, family=socket.AF_UNIX)
        else:
            self._socket = socket.create_server(("127.0.0.1", 0))
            self._port = self._socket.getsockname()[1]
        self._socket.setblocking(False)
        selector.register(self._socket, selectors.EVENT_READ, self)

    def address_for(self, process: Process) -> Address:
        """Whatever connects to it becomes the process's `as_host`."""
        self._expected = {line: p for line, p in self._expected.items() if p.exit_code is None}
        token = os.urandom(_TOKEN_BYTES).hex()
        self._expected[to_line(HostReady(token))] = process
        return Address(self._name, self._port, token)

    def receive(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                connection.setblocking(False)
                self._unidentified[connection] = b""
                self._selector.register(connection, selectors.EVENT_READ, self)
        for connection in list(self._unidentified):
            with suppress(BlockingIOError):
                self._read_greeting(connection)

    def dismiss(self, server: ForkServer) -> list[Process]:
        """Returns the processes that the host has not started."""
        self.ignore(server)
        return server.close()

    def ignore(self, server: ForkServer) -> None:
        """A connection that the other side has closed would wake the selector for ever."""
        if server.connection in (key.fileobj for key in self._selector.get_map().values()):
            self._selector.unregister(server.connection)

    def close(self) -> None:
        for connection in (*self._unidentified, self._socket):
            connection.close()

    def _read_greeting(self, connection: socket.socket) -> None:
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(_GREETING_SIZE - len(self._unidentified[connection]))
        self._unidentified[connection] += data
        if data and len(self._unidentified[connection]) < _GREETING_SIZE:
            return
        self._selector.unregister(connection)
        if process := self._expected.get(self._unidentified.pop(connection)):
            connection.setblocking(True)
            process.as_host = ForkServer(connection)
            self._selector.register(connection, selectors.EVENT_READ, process.as_host)
        else:
            connection.close()
