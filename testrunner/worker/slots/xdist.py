"""What plugins and tests know of pytest-xdist, whether or not that is installed."""

import os
from types import ModuleType
from typing import Any

import pytest

VARIABLES = {
    "PYTEST_XDIST_WORKER": "workerid",
    "PYTEST_XDIST_WORKER_COUNT": "workercount",
    "PYTEST_XDIST_TESTRUNUID": "testrunuid",
}


def set_variables(workerinput: dict[str, Any]) -> None:
    os.environ.update({name: str(workerinput[key]) for name, key in VARIABLES.items()})


class Controller:
    """Is registered under the name of xdist's controller, by which some plugins detect that."""

    def __init__(self, slots: int, dist: str) -> None:
        self._options = {"numprocesses": slots, "dist": dist}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(self._options)


def stand_in(config: pytest.Config) -> None:
    """Supplies xdist's hooks, options and fixtures where xdist does not.

    Call this before plugins are configured, which is when they look for xdist.
    """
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

    # The hooks below are never called, but pytest would reject a plugin with an unknown hook.
    @pytest.hookspec
    def pytest_handlecrashitem(self, crashitem: Any, report: Any, sched: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_newgateway(self, gateway: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_make_scheduler(self, config: Any, log: Any) -> None: ...

    @pytest.hookspec
    def pytest_xdist_auto_num_workers(self, config: Any) -> None: ...


class _StandIn:
    """Answers to the name `xdist` only until the session starts, or tests would import that."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._module = ModuleType("xdist")
        real = manager.get_plugin
        # The module is not registered, since `-p no:xdist` forbids that.
        manager.get_plugin = lambda name: self._module if name == "xdist" else real(name)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        del self._manager.get_plugin

    @pytest.fixture(scope="session")
    def worker_id(self, pytestconfig: Any) -> str:
        return str(getattr(pytestconfig, "workerinput", {}).get("workerid", "master"))

    @pytest.fixture(scope="session")
    def testrun_uid(self, pytestconfig: Any) -> str:
        return str(getattr(pytestconfig, "workerinput", {}).get("testrunuid", ""))
