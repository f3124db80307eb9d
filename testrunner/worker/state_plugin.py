"""Tells the tracker of global state where pytest's scopes begin and end, and reports its finds."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from testrunner.protocol import Assignment, Leaked, Noticed, Restart
from testrunner.state import registry
from testrunner.state.evidence import Evidence, file_of
from testrunner.state.imports import watch_imports
from testrunner.state.tracker import Scope, Tracker
from testrunner.worker import teardowns
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.selector import id_of

_BETWEEN_TESTS = (
    "protocol",
    "setup",
    "teardown",
    "makereport",
    "logstart",
    "logreport",
    "logfinish",
)
_QUIET_PLUGINS = (
    "_pytest.",
    "testrunner.",
    "xdist.",
    "pytest_rerunfailures",
    "pytest_forked",
    "_hypothesis_",
    "hypothesis.",
)


class StatePlugin:
    tracker: Tracker

    def __init__(self, assignment: Assignment, channel: Channel) -> None:
        self.poison: str | None = None
        self.is_child = False  # Its parent replaces it, so there is no need to ask the controller.
        self.runs_one_test = False
        self.wide_fixtures: dict[Any, None] = {}
        self._assignment = assignment
        self._channel = channel
        self._scopes: dict[object, Scope] = {}
        self._complaints: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        if not session.items:
            yield
            return
        registry.load_entry_points(self._complain)
        evidence = Evidence(self._assignment.rootdir, _test_files(session))
        evidence.add_sharers(lambda: teardowns.of_plugins(session.config, evidence))
        rules = self._assignment
        self.tracker = Tracker(evidence, rules.reset, rules.kept_state, self._complain)
        # With reset, looking sooner would also restore sooner than the run that is replayed.
        self.tracker.sweeps_each_test = bool(rules.probe) and not rules.reset
        self.tracker.is_quiet_between_tests = _has_only_quiet_hooks(session.config)
        stop_watching = watch_imports(self.tracker.importing)
        yield
        stop_watching()

    def pytest_unconfigure(self) -> None:
        if hasattr(self, "tracker"):
            self.tracker.release()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs just before pytest's own, which sets up the nodes that are not yet on its stack."""
        active = item.session._setupstate.stack
        for node in item.listchain():
            is_scope = isinstance(node, pytest.Item | pytest.Class | pytest.File)
            if is_scope and node not in active and not isinstance(node, pytest.Package):
                kind: Any = type(node)
                vars(node)["setup"] = partial(self._set_up, node, kind.setup)
                vars(node)["teardown"] = partial(self._tear_down, node, kind.teardown)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if request.scope == "function" or isinstance(request.node, pytest.Item):
            yield
            return
        self.wide_fixtures[fixturedef] = None
        scope = self._scopes.get(request.node, self.tracker.outermost)
        # Finalizers run newest first, so these two enclose the fixture's own.
        tearing_down = ExitStack()
        fixturedef.addfinalizer(tearing_down.close)
        with self.tracker.on_behalf_of(scope):
            yield
        # Now, since the first tear-down takes them away.
        finalizers = [*teardowns.of_fixture(fixturedef), *teardowns.of_node(request.node)]
        self.tracker.evidence.add_sharers(lambda: finalizers)
        fixturedef.addfinalizer(
            lambda: tearing_down.enter_context(self.tracker.on_behalf_of(scope))
        )

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if self.poison and nextitem:
            # Here rather than when the session ends, so that an error is the test's.
            item.session._setupstate.teardown_exact(None)

    def pytest_warning_recorded(self, warning_message: Any, when: str) -> None:
        """Many are given only once in a process."""
        if when == "runtest" and self._assignment.probe:
            clue = f"a {warning_message.category.__name__} that may be given only once"
            self._channel.send(Leaked((), (clue,), by_test=True))

    def _set_up(self, node: Any, real: Callable[[Any], None]) -> None:
        __tracebackhide__ = True
        scope_id = id_of(node, self._assignment.unit) or self._assignment.unit.file
        self._scopes[node] = Scope(scope_id, is_test=isinstance(node, pytest.Item))
        self.tracker.open(self._scopes[node])
        del node.setup
        real(node)

    def _tear_down(self, node: Any, real: Callable[[Any], None]) -> None:
        __tracebackhide__ = True
        vars(node).pop("teardown", None)
        try:
            real(node)
        finally:
            if scope := self._scopes.pop(node, None):
                self.tracker.close(scope, is_last=self.runs_one_test)
                self._report(scope, node.session)

    def _report(self, scope: Scope, session: pytest.Session) -> None:
        if scope.leaks or (scope.clues and scope.is_test):
            leaks = tuple(replace(leak, scope=scope.id) for leak in dict.fromkeys(scope.leaks))
            self._channel.send(Leaked(leaks, tuple(scope.clues), scope.is_test))
        if scope.poison and not self.poison:
            self.poison = f"{scope.id} leaked {scope.poison}, which cannot be restored"
            if not self.is_child:
                self.restart_worker(session, self.poison)

    def restart_worker(self, session: pytest.Session, reason: str | None) -> None:
        self._channel.send(Restart(reason))
        session.shouldstop = session.shouldstop or "the rest needs a new worker"

    def _complain(self, text: str) -> None:
        if (subject := text.partition(" raised ")[0]) not in self._complaints:
            self._complaints.add(subject)
            self._channel.send(Noticed(text))


def _has_only_quiet_hooks(config: pytest.Config) -> bool:
    callers = (getattr(config.pluginmanager.hook, f"pytest_runtest_{n}") for n in _BETWEEN_TESTS)
    functions = (hook.function for caller in callers for hook in caller.get_hookimpls())
    return all(str(function.__module__).startswith(_QUIET_PLUGINS) for function in functions)


def _test_files(session: pytest.Session) -> set[str]:
    """The file itself, and those that its classes come from, as with PyTorch's umbrella files."""
    parents = {item.parent for item in session.items}
    classes = (node.obj for node in parents if isinstance(node, pytest.Class))
    files = {file_of(sys.modules.get(cls.__module__)) for cls in classes}
    inside = (f for f in files if f and f.startswith(str(session.config.rootpath)))
    return {*(str(node.path) for node in parents if node), *inside}
