"""The nodes that plugins are shown in the place of xdist's workers: one for each slot."""

import os
import platform
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import pytest

_LOST = "Not properly terminated"


class Node:
    def __init__(
        self, config: pytest.Config, manager: Any, name: str, given: dict[str, Any]
    ) -> None:
        self.config, self.nodemanager = config, manager
        self.workerinput = {**given, "workerid": name}
        spec = SimpleNamespace(id=name, popen=True, chdir=None, python=None, ssh=None, env={})
        facts = {
            "executable": sys.executable,
            "version_info": sys.version_info[:],
            "cwd": os.getcwd(),
        }
        remote = SimpleNamespace(**facts, platform=sys.platform, pid=None)
        self.gateway = SimpleNamespace(id=name, spec=spec, _rinfo=lambda: remote)
        self.workerinfo = {**facts, "id": name, "spec": spec, "version": sys.version}
        self.workerinfo.update(sysplatform=sys.platform, platform=platform.system())

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"


class Nodes:
    def __init__(self, config: pytest.Config, count: int, uid: str) -> None:
        self._config = config
        self.manager = SimpleNamespace(config=config, testrunuid=uid, roots=[])
        self._given = {"workercount": count, "testrunuid": uid, "mainargv": sys.argv}
        self._nodes = {number: self._new(number) for number in range(count)}
        self.manager.specs = [node.gateway.spec for node in self._nodes.values()]
        config.hook.pytest_xdist_setupnodes(config=config, specs=self.manager.specs)
        for node in self._nodes.values():
            self._set_up(node)

    def __getitem__(self, number: int) -> Node:
        """There are more nodes than slots where sessions differ in their devices or threads."""
        if number not in self._nodes:
            self._nodes[number] = self._new(number)
            self._set_up(self._nodes[number])
        return self._nodes[number]

    def take_down(self, outputs_of: Callable[[int], list[Any] | None], ids: list[str]) -> None:
        """Tells plugins that each node has ended.

        `outputs_of` gives the `workeroutput` of each session that a slot has had, or None if the
        slot never started.
        """
        hook = self._config.hook
        for number, node in self._nodes.items():
            if (outputs := outputs_of(number)) is None:
                continue
            hook.pytest_xdist_node_collection_finished(node=node, ids=ids)
            for output in outputs:
                vars(node)["workeroutput"] = output
                hook.pytest_testnodedown(node=node, error=None)
            if not outputs:
                hook.pytest_testnodedown(node=node, error=_LOST)

    def _new(self, number: int) -> Node:
        return Node(self._config, self.manager, f"gw{number}", self._given)

    def _set_up(self, node: Node) -> None:
        self._config.hook.pytest_configure_node(node=node)
        self._config.hook.pytest_testnodeready(node=node)
