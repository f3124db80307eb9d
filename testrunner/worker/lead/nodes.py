"""The nodes that plugins are shown in the place of xdist's workers: one for each slot."""

import os
import platform
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from testrunner.worker.plugins import call_alone, hooks_of_others

_LOST = "Not properly terminated"


class Node:
    def __init__(
        self, config: pytest.Config, manager: Any, name: str, given: dict[str, Any]
    ) -> None:
        self.config, self.nodemanager = config, manager
        self.workerinput = {**given, "workerid": name}
        self.output: dict[str, Any] | None = None
        self.is_output_read = False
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

    @property
    def workeroutput(self) -> dict[str, Any]:
        self.is_output_read = True
        if self.output is None:
            raise AttributeError("workeroutput")
        return self.output


class Nodes:
    def __init__(self, config: pytest.Config, count: int, uid: str) -> None:
        self._config = config
        self.manager = SimpleNamespace(config=config, testrunuid=uid, roots=[])
        given = {"workercount": count, "testrunuid": uid, "mainargv": sys.argv}
        self.slots = [Node(config, self.manager, f"gw{n}", given) for n in range(count)]
        self._ended: list[list[dict[str, Any] | None]] = [[] for _ in self.slots]
        self.manager.specs = [node.gateway.spec for node in self.slots]

    @property
    def outputs(self) -> list[dict[str, Any]]:
        return [output for outputs in self._ended for output in outputs if output is not None]

    def set_up(self) -> None:
        hook = self._config.hook
        hook.pytest_xdist_setupnodes(config=self._config, specs=self.manager.specs)
        for node in self.slots:
            hook.pytest_configure_node(node=node)
            hook.pytest_testnodeready(node=node)

    def worker_ended(self, slot: int, output: dict[str, Any] | None) -> None:
        self._ended[slot].append(output)

    def take_down(self) -> None:
        """A hook that reads a node's output hears of each worker. Any other, of each slot once."""
        for hook in hooks_of_others(self._config, "pytest_testnodedown").values():
            reads_output = False
            for node, outputs in sorted(zip(self.slots, self._ended, strict=True), key=_is_unused):
                if outputs or not reads_output:
                    reads_output |= self._down(hook, node, outputs[0] if outputs else {})
                for number, output in enumerate(outputs[1:] if node.is_output_read else (), 2):
                    # Under a name of its own, since plugins keep outputs by name.
                    name = f"{node.gateway.id}-{number}"
                    self._down(
                        hook, Node(self._config, self.manager, name, node.workerinput), output
                    )

    @staticmethod
    def _down(hook: Any, node: Node, output: dict[str, Any] | None) -> bool:
        node.output, node.is_output_read = output, False
        call_alone(
            node.config,
            "pytest_testnodedown",
            hook,
            node=node,
            error=_LOST if output is None else None,
        )
        return node.is_output_read


def _is_unused(slot: tuple[Node, list[Any]]) -> bool:
    return not slot[1]
