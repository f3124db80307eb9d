"""What one run leaves to the next in the same process: its fork servers, for `watch`."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from testrunner.execution.processes.fork_client import ForkServer, ServerKey
from testrunner.execution.processes.interpreter import Interpreter
from testrunner.execution.processes.interrupts import Interrupts


@dataclass
class ServerCache:
    scratch: Path  # The same for every run, since a server's environment names files in it.
    interrupts: Interrupts
    # The answers to queries about devices and torch.
    answers: dict[tuple[str, ...], bytes] = field(default_factory=dict)
    _servers: dict[ServerKey, ForkServer] = field(default_factory=dict)
    _python: Interpreter | None = None

    def take(self, python: Interpreter) -> dict[ServerKey, ForkServer]:
        """Hand over the servers that are still as new ones would be, and close the others."""
        servers, self._servers = self._servers, {}
        for key in [k for k, s in servers.items() if python != self._python or s.is_outdated()]:
            servers.pop(key).close()
        self._python = python
        return servers

    def keep(self, servers: dict[ServerKey, ForkServer]) -> None:
        self._servers = servers

    def clear_scratch(self) -> None:
        for entry in os.scandir(self.scratch):
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry, ignore_errors=True)
            else:
                os.unlink(entry)

    def close_servers_of_project(self, tops: tuple[str, ...]) -> None:
        """Close the servers that have imported the project: they may have read any of its files."""
        for key, server in list(self._servers.items()):
            if any(map(server.has_imported_from, tops)):
                self._servers.pop(key).close()

    def cool(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
