"""The hosts that workers have left: copies of a started session, or of a collected file."""

import selectors
import socket
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testrunner.execution.fork_client import ForkServer, Process, Variables
from testrunner.protocol.places import HOSTS
from testrunner.protocol.with_server import Depth, Layer, Parked
from testrunner.support.files import short_path

# Idle ones of each depth. Each holds on to memory that its worker has long given up.
_MOST_IDLE = {Depth.START: 64, Depth.FILE: 4}


@dataclass(eq=False)
class Host:
    server: ForkServer
    parked: Parked
    key: Hashable
    origin: Process
    is_spent: bool = False


class Hosts:
    def __init__(
        self, scratch: Path, selector: selectors.BaseSelector, explain: Callable[[str], None]
    ) -> None:
        self._selector, self._explain = selector, explain
        self._hosts: list[Host] = []  # Most recently used last.
        self._strangers: list[ForkServer] = []
        self._may_park: dict[str, Process] = {}  # By workplace.
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        # On a file system without sockets, workers just leave no hosts.
        with suppress(OSError), short_path(str(scratch / HOSTS)) as address:
            self._listener.bind(address)
            self._listener.listen(socket.SOMAXCONN)
            selector.register(self._listener, selectors.EVENT_READ, self)

    def fork(self, process: Process, expected: int) -> bool:
        """From the deepest host that suits it, if any does."""
        self._may_park[process.workplace] = process
        for depth in process.takes:
            for host in reversed(self._hosts):
                if self._serves(host, depth, _key(process, depth), process.slot):
                    self._hosts.append(self._hosts.pop(self._hosts.index(host)))
                    process.is_warm = host.origin.is_warm or host.parked.has_imported
                    host.server.expected = expected * (depth is Depth.START)
                    host.server.fork(process)
                    return True
        return False

    def receive(self) -> None:
        """A worker sends its host's first words before it goes on."""
        while True:
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            self._strangers.append(server := ForkServer(connection))
            self._selector.register(connection, selectors.EVENT_READ, server)
            server.receive()

    def tend(self) -> list[Process]:
        """Returns the processes that their hosts have not started, and never will."""
        for server in [s for s in self._strangers if s.parked or s.failure]:
            self._strangers.remove(server)
            self._admit(server)
        self._may_park = {w: p for w, p in self._may_park.items() if p.exit_code is None}
        unstarted, idle = [], dict.fromkeys(Depth, 0)
        for host in self._hosts[::-1]:
            server, depth = host.server, host.parked.depth
            for process, reason in server.take_declined():
                self._explain(f"{depth.value} is no longer shared, since {reason}")
                host.is_spent = True
                unstarted.append(process)
            idle[depth] += server.is_idle and host.origin.exit_code is not None
            is_surplus = host.is_spent or idle[depth] > _MOST_IDLE[depth]
            if server.failure or (server.is_idle and is_surplus):
                self._hosts.remove(host)
                unstarted += self._close(server)
        return unstarted

    def release(self, file: str | None) -> None:
        """The hosts of this collected file, or all, end as soon as they are idle."""
        for host in self._hosts:
            is_its = host.parked.depth is Depth.FILE and host.origin.file == file
            host.is_spent |= file is None or is_its

    def descended_from(self, variables: Variables, layers: tuple[Layer, ...]) -> list[Host]:
        """They share that fork server's temporary directories."""
        origins = ((host, host.origin) for host in self._hosts)
        return [host for host, o in origins if (o.variables, o.layers) == (variables, layers)]

    def close(self) -> None:
        for server in (*self._strangers, *(host.server for host in self._hosts)):
            server.close()
        self._listener.close()

    def _admit(self, server: ForkServer) -> None:
        parked = server.parked
        if parked and (origin := self._may_park.get(parked.workplace)):
            key = _key(origin, parked.depth)
            if not any(self._serves(host, parked.depth, key, parked.slot) for host in self._hosts):
                self._hosts.append(Host(server, parked, key, origin))
                origin.parked += (parked.depth,)
                return
        self._close(server)

    @staticmethod
    def _serves(host: Host, depth: Depth, key: Hashable, slot: int | None) -> bool:
        is_alike = (host.parked.depth, host.key) == (depth, key)
        return is_alike and host.parked.slot in (None, slot) and not host.is_spent

    def _close(self, server: ForkServer) -> list[Process]:
        self._selector.unregister(server.connection)
        return server.close()


def _key(process: Process, depth: Depth) -> Hashable:
    """A collected file has imported all that it needs, whatever was preloaded."""
    if depth is Depth.FILE:
        return process.variables, process.session, process.collection
    return process.variables, process.session, process.layers
