"""Keeps the hosts: processes that have collected a file, and fork further workers for it."""

from dataclasses import dataclass

from testrunner.execution.processes.fork_client import ForkServer, Process, ServerKey
from testrunner.execution.processes.listener import Listener

_MOST_IDLE = 4  # Each holds on to memory that its worker has long given up.


@dataclass(eq=False)
class Host:
    server: ForkServer
    origin: Process
    is_spent: bool = False

    def serves(self, process: Process) -> bool:
        """A collected file has imported all that it needs, whatever was preloaded."""
        is_alike = self.origin.collection == process.collection
        return is_alike and self.origin.variables == process.variables and not self.is_spent


class Hosts:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._hosts: list[Host] = []  # Most recently used last.
        self._awaited: list[Process] = []

    def fork(self, process: Process) -> bool:
        """Fork the process from a host that suits it, and return whether there was one.

        Otherwise the process may leave a host of its own.
        """
        for host in reversed(self._hosts):
            if process.takes_host and host.serves(process):
                self._hosts.remove(host)
                self._hosts.append(host)
                host.server.fork(process)
                return True
        if process.collection and process not in self._awaited:
            self._awaited.append(process)
        return False

    def poll(self) -> list[Process]:
        """Add new hosts and end surplus ones. Returns the processes that those never started."""
        for origin in self._awaited:
            if origin.as_host:
                is_surplus = any(host.serves(origin) for host in self._hosts)
                self._hosts.append(Host(origin.as_host, origin, is_surplus))
        self._awaited = [p for p in self._awaited if not p.as_host and p.exit_code is None]
        unstarted = []
        idle = 0
        for host in self._hosts[::-1]:
            if host.server.is_idle and host.origin.exit_code is not None:
                idle += 1
            is_surplus = host.is_spent or idle > _MOST_IDLE
            if host.server.failure or (host.server.is_idle and is_surplus):
                self._hosts.remove(host)
                unstarted += self._listener.dismiss(host.server)
        return unstarted

    def release(self, file: str) -> None:
        """The hosts of this file end as soon as they are idle."""
        for host in self._hosts:
            if host.origin.file == file:
                host.is_spent = True

    def descended_from(self, key: ServerKey) -> list[Host]:
        """Return the hosts that come from this fork server, and share its temporary directories."""
        return [host for host in self._hosts if (host.origin.variables, host.origin.layers) == key]

    def close(self) -> None:
        for host in self._hosts:
            host.server.close()
