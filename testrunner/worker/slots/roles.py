"""With several workers, the first session plays xdist's controller, and each slot a worker."""

import marshal
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from testrunner.protocol.with_session import SessionRules
from testrunner.support.environment import apply, difference
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.fork import framed, unframed
from testrunner.worker.running.relay import plain
from testrunner.worker.session import plugin_seeds, plugins
from testrunner.worker.slots import xdist
from testrunner.worker.slots.askers import WorkerQueryWatcher
from testrunner.worker.slots.nodes import Nodes

_FOR_NODES = ("pytest_xdist_setupnodes", "pytest_configure_node", "pytest_testnodeready")


class ControllerRole:
    def __init__(self, current: Current, rules: SessionRules) -> None:
        self._workplace, self._rules = current.start.workplace, rules
        for name in xdist.VARIABLES:
            os.environ.pop(name, None)
        self.query_watcher = WorkerQueryWatcher()
        self.seeds: dict[str, int] = {}  # The seeds that every slot is given.

    def begin(self, config: pytest.Config, slots: int, dist: str) -> None:
        """Poses as xdist's controller. Call this once xdist has decided to start no workers."""
        self._environment, self._slots = dict(os.environ), slots
        xdist.stand_in(config)
        config.pluginmanager.register(xdist.Controller(slots, dist), "dsession")

    def record_variables(self) -> None:
        """Notes the variables that the session's start has set, as xdist's workers inherit them."""
        self._variables = difference(self._environment, dict(os.environ))

    def set_up_nodes(self, config: pytest.Config, uid: str) -> None:
        """Lets plugins configure a node for each slot. Call this once all conftests are loaded."""
        environment = dict(os.environ)
        self.nodes = Nodes(config, self._slots, uid)
        vars(config.pluginmanager.get_plugin("dsession"))["nodemanager"] = self.nodes.manager
        self._variables.update(difference(environment, dict(os.environ)))
        inputs = [self.nodes[number].workerinput for number in range(self._slots)]
        self.seeds = {**plugin_seeds.handed(inputs), **self._rules.slots.seeds}

    def why_not_fork(self, config: pytest.Config) -> str:
        """Why a slot cannot be a fork of this session.

        It is empty if nothing that has run so far would tell a slot from this session.
        """
        if asker := self.query_watcher.first_asker:
            return f"{asker} asks which worker it is in before the tests run"
        if plugins.has_foreign_hooks(config, (*_FOR_NODES, "pytest_testnodedown")):
            return "a hook prepares the workers, or hears of their end"
        hooks = plugins.end_hooks(config)
        aware = (name for name, hook in hooks.items() if plugins.knows_xdist(config, hook))
        return next((f"{name} expects to run in each worker" for name in aware), "")

    def write_worker_input(self, config: pytest.Config, number: int) -> None:
        """Writes the file that the slot with this number starts from."""
        has_paths = config.pluginmanager.has_plugin("tmpdir")
        basetemp = str(internals.temporary_paths(config).getbasetemp()) if has_paths else ""
        workerinput = {**self.nodes[number].workerinput, **self.seeds}
        handed = plain((workerinput, self._variables, basetemp))
        Path(self._workplace.worker_input(number)).write_bytes(marshal.dumps(handed))

    def take_down(self, session: pytest.Session) -> None:
        def outputs_of(number: int) -> list[Any] | None:
            if not os.path.exists(self._workplace.worker_input(number)):
                return None
            path = Path(self._workplace.worker_output(number))
            outputs = list(unframed(path.read_bytes())) if path.exists() else []
            path.unlink(missing_ok=True)
            return outputs

        self.nodes.take_down(outputs_of, [item.nodeid for item in session.items])


class WorkerRole:
    """Makes a slot look like one of xdist's workers.

    In a slot's own session it is a plugin. A fork of the first session calls its methods directly.
    """

    def __init__(self, current: Current, number: int) -> None:
        self.number, self._workplace = number, current.assignment.workplace
        handed = marshal.loads(Path(self._workplace.worker_input(number)).read_bytes())
        self._input, self._variables, self._basetemp = handed
        self._dist = current.assignment.placement.dist
        xdist.set_variables(self._input)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self.configure_as_worker(config)
        apply(self._variables)
        xdist.stand_in(config)
        yield

    def configure_as_worker(self, config: pytest.Config) -> None:
        if config.pluginmanager.has_plugin("dsession"):
            config.pluginmanager.unregister(name="dsession")
        vars(config).update(workerinput=self._input, workeroutput={})
        options = {"numprocesses": None, "dist": "no", "loadgroup": self._dist == "loadgroup"}
        vars(config.option).update(options)
        if self._basetemp:
            name = f"popen-gw{self.number}-{os.path.basename(self._workplace.path)}"
            internals.move_temporary_paths(config, os.path.join(self._basetemp, name))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> Wrapper:
        stops = {"shouldfail": session.shouldfail, "shouldstop": session.shouldstop}
        session.config.workeroutput.update(stops, exitstatus=int(exitstatus))
        yield
        self.send_output(session.config.workeroutput)

    def send_output(self, output: Mapping[str, Any]) -> None:
        with closing(Channel(self._workplace.worker_output(self.number))) as channel:
            channel.write(framed(plain(output)))
