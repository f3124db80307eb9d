"""The copies of themselves that sessions of one file have left, for further workers of that."""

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
        """From a host that suits it, if any does. Otherwise it may leave one."""
        for host in reversed(self._hosts) if process.takes_host else ():
            if host.serves(process):
                self._hosts.remove(host)
                self._hosts.append(host)
                process.is_warm = host.origin.is_warm
                host.server.fork(process)
                return True
        if process.collection and process not in self._awaited:
            self._awaited.append(process)
        return False

    def tend(self) -> list[Process]:
        """Returns the processes that their hosts have not started, and never will."""
        for origin in self._awaited:
            if origin.as_host:
                is_surplus = any(host.serves(origin) for host in self._hosts)
                self._hosts.append(Host(origin.as_host, origin, is_surplus))
        self._awaited = [p for p in self._awaited if not p.as_host and p.exit_code is None]
        unstarted, idle = [], 0
        for host in self._hosts[::-1]:
            idle += host.server.is_idle and host.origin.exit_code is not None
            is_surplus = host.is_spent or idle > _MOST_IDLE
            if host.server.failure or (host.server.is_idle and is_surplus):
                self._hosts.remove(host)
                unstarted += self._listener.dismiss(host.server)
        return unstarted

    def release(self, file: str) -> None:
        """The hosts of this file end as soon as they are idle."""
        for host in self._hosts:
            host.is_spent |= host.origin.file == file

    def descended_from(self, key: ServerKey) -> list[Host]:
        """They share that fork server's temporary directories."""
        return [host for host in self._hosts if (host.origin.variables, host.origin.layers) == key]

    def close(self) -> None:
        for host in self._hosts:
            host.server.close()
