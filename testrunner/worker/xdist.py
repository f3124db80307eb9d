"""What plugins and tests know of pytest-xdist, whether or not that is installed."""

import marshal
import os
from types import ModuleType
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_lead import Led
from testrunner.protocol.with_server import Depth
from testrunner.support.environment import apply
from testrunner.worker import adapters
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper

VARIABLES = {
    "PYTEST_XDIST_WORKER": "workerid",
    "PYTEST_XDIST_WORKER_COUNT": "workercount",
    "PYTEST_XDIST_TESTRUNUID": "testrunuid",
}


class WorkerPlugin:
    def __init__(self, assignment: Assignment, led: Led, channel: Channel) -> None:
        self._assignment, self._channel, self._variables = assignment, channel, led.variables
        with open(led.desk.inputs, "rb") as file:
            self._input = marshal.load(file)[assignment.slot]
        os.environ.update({name: str(self._input[key]) for name, key in VARIABLES.items()})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        self._introduce(config)
        apply(self._variables)
        stand_in(config)
        yield

    def catch_up(self, session: pytest.Session, depth: Depth) -> None:
        if "workerinput" not in vars(session.config):  # It comes from the lead session's start.
            apply(self._variables)
        self._introduce(session.config)

    def _introduce(self, config: pytest.Config) -> None:
        vars(config).setdefault("workeroutput", {})
        vars(config)["workerinput"] = self._input
        config.option.loadgroup = self._assignment.dist == "loadgroup"

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for note in adapters.at_collection(session, self._assignment):
            self._channel.send(Notice(note))

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        stops = {"shouldfail": session.shouldfail, "shouldstop": session.shouldstop}
        session.config.workeroutput.update(stops, exitstatus=int(exitstatus))


def stand_in(config: pytest.Config) -> None:
    """Call before plugins are configured, which is when they look for xdist."""
    manager = config.pluginmanager
    if (
        not hasattr(manager.hook, "pytest_configure_node")
        or not manager.hook.pytest_configure_node.spec
    ):
        manager.add_hookspecs(_Hooks)
    if not manager.has_plugin("xdist"):
        for name, value in (("numprocesses", None), ("dist", "no"), ("tx", [])):
            vars(config.option).setdefault(name, value)
        manager.register(_StandIn(manager))


class _Hooks:
    @pytest.hookspec
    def pytest_xdist_setupnodes(self, config: Any, specs: Any) -> None: ...

    @pytest.hookspec
    def pytest_configure_node(self, node: Any) -> None: ...

    @pytest.hookspec
    def pytest_testnodeready(self, node: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Any) -> None: ...

    @pytest.hookspec
    def pytest_testnodedown(self, node: Any, error: Any) -> None: ...

    # Never called. pytest would reject a plugin that has them.
    @pytest.hookspec
    def pytest_handlecrashitem(self, crashitem: Any, report: Any, sched: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_newgateway(self, gateway: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_make_scheduler(self, config: Any, log: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_auto_num_workers(self, config: Any) -> None: ...


class _StandIn:
    """Has xdist's name only until the session starts, since tests would go on to import it."""

    def __init__(self, manager: Any) -> None:
        self._manager, real, self._module = manager, manager.get_plugin, ModuleType("xdist")
        # Not registered, as `-p no:xdist` forbids that.
        manager.get_plugin = lambda name: self._module if name == "xdist" else real(name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        del self._manager.get_plugin

    @pytest.fixture(scope="session")
    def worker_id(self, pytestconfig: Any) -> str:
        return str(pytestconfig.workerinput["workerid"])

    @pytest.fixture(scope="session")
    def testrun_uid(self, pytestconfig: Any) -> str:
        return str(pytestconfig.workerinput["testrunuid"])
