"""Tells the tracker of global state where pytest's scopes begin and end, and reports its finds."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.model import ONCE, Watch
from testrunner.protocol.from_worker import Leaked, Restart
from testrunner.protocol.to_worker import Assignment
from testrunner.state.imports import watch_imports
from testrunner.state.named import registry
from testrunner.state.objects.namespaces import Namespaces
from testrunner.state.objects.paths import path_states
from testrunner.state.owners import Owners, file_of
from testrunner.state.tracker import Reset, Scope, Tracker
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.identity import id_of
from testrunner.worker.options import Wrapper
from testrunner.worker.plugins import has_foreign_hooks

_BETWEEN_TESTS = (
    "protocol",
    "setup",
    "teardown",
    "makereport",
    "logstart",
    "logreport",
    "logfinish",
)


class StatePlugin:
    tracker: Tracker
    _now = staticmethod(perf_counter)  # Out of freezegun's reach.

    def __init__(
        self, assignment: Assignment, channel: Channel, session_fixtures: dict[str, float]
    ) -> None:
        """`session_fixtures` gets the seconds of their set-ups."""
        self._session_fixtures = session_fixtures
        self.poison: str | None = None
        # Whether these tests will be kept apart, so that what they share has to be noticed.
        self.needs_objects: Callable[[list[pytest.Item]], bool] = lambda items: False
        self.is_child = False  # Its parent replaces it, so there is no need to ask the controller.
        self.runs_one_test = False
        # Those that are set up, each with its node and the tracker's moment from before.
        self.wide_fixtures: dict[Any, tuple[Any, int]] = {}
        self.fixture_values: dict[str, Any] = {}  # Of those that `restore_state` reaches into.
        self.after_test: list[Callable[[Scope, pytest.Session], None]] = []
        self._test_began = 0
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
        rules = self._assignment
        watch = _watch(rules, self.needs_objects(session.items))
        paths = path_states(rules.listed_state if watch else (), lambda: self.fixture_values)
        reset = Reset(
            rules.reset, rules.kept_state, rules.listed_state, watch, rules.reports_objects, paths
        )
        self.tracker = Tracker(Owners(rules.rootdir, _test_files(session)), reset, self._complain)
        between = (f"pytest_runtest_{name}" for name in _BETWEEN_TESTS)
        self.tracker.is_quiet_between_tests = not has_foreign_hooks(session.config, between)
        stop_watching = watch_imports(self.tracker.importing)
        yield
        stop_watching()

    def pytest_unconfigure(self) -> None:
        self.wide_fixtures.clear()
        self.fixture_values.clear()
        if hasattr(self, "tracker"):
            self.tracker.release()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Runs just before pytest's own, which sets up the nodes that are not yet on its stack."""
        active = internals.active_nodes(item.session)
        for node in item.listchain():
            is_scope = isinstance(node, pytest.Item | pytest.Class | pytest.File)
            if is_scope and node not in active and not isinstance(node, pytest.Package):
                kind: Any = type(node)
                vars(node)["setup"] = partial(self._set_up, node, kind.setup)
                vars(node)["teardown"] = partial(self._tear_down, node, kind.teardown)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if isinstance(request.node, pytest.Item):
            yield
            return
        self.wide_fixtures[fixturedef] = (request.node, self.tracker.now)
        with self.tracker.on_behalf_of(self.scope_of(request.node), sees=None):
            start = self._now()
            outcome = yield
            root = f"<fixture {fixturedef.argname}>"
            if (
                any(x.startswith(root) for x in self._assignment.listed_state)
                and not outcome.excinfo
            ):
                self.fixture_values[root] = outcome.get_result()
            if request.node is request.session:
                self._session_fixtures[fixturedef.argname] = round(self._now() - start, 3)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Wrapper:
        self._test_began = self.tracker.now
        yield
        self.tracker.show_leaks(None)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        """A hook that checks on the test after its tear-down sees what the test has left."""
        yield
        if not self.tracker.is_quiet_between_tests:
            self.tracker.show_leaks(self._test_began)

    def scope_of(self, node: Any) -> Scope:
        return self._scopes.get(node, self.tracker.outermost)

    def pytest_warning_recorded(self, warning_message: Any, when: str) -> None:
        """Many are given only once in a process."""
        if when == "runtest" and self._assignment.probe:
            clue = f"a {warning_message.category.__name__} {ONCE}"
            self._channel.send(Leaked((), (clue,), by_test=True))

    def _set_up(self, node: Any, real: Callable[[Any], None]) -> None:
        __tracebackhide__ = True
        scope_id = id_of(node, self._assignment.unit) or self._assignment.unit.file
        cls = getattr(node, "cls", None) or object
        bases = tuple(base.__module__ for base in inspect.getmro(cls))
        self._scopes[node] = Scope(scope_id, isinstance(node, pytest.Item), bases)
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
                for listener in self.after_test if scope.is_test else ():
                    listener(scope, node.session)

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

    def _complain(self, subject: str, error: str) -> None:
        if subject not in self._complaints:
            self._complaints.add(subject)
            self._channel.send(Notice(f"{subject} raised {error}"))


def watch_for_workers(session: pytest.Session, rules: Assignment) -> None:
    """Takes copies of the loaded modules before a host forks, so that its workers need not."""
    may_divide = bool(rules.cursor or (rules.leading and rules.leading.slots > 1))
    if watch := _watch(rules, may_divide):
        owners = Owners(rules.rootdir, _test_files(session))
        Namespaces(owners, rules.listed_state, watch, is_host=True)


def _watch(rules: Assignment, needs_objects: bool) -> Watch:
    if not rules.watch or "*" in rules.kept_state:
        return Watch.NOTHING
    return Watch.OBJECTS if needs_objects or rules.listed_state else rules.watch


def _test_files(session: pytest.Session) -> set[str]:
    """With those that classes are imported or tests inherited from, and the conftests."""
    items = getattr(session, "items", ())  # pytest 7 has none before the collection.
    parents = {item.parent for item in items}
    classes = {node.obj for node in parents if isinstance(node, pytest.Class)}
    names = {item.originalname for item in items if isinstance(item, pytest.Function)}
    classes |= {base for cls in classes for base in cls.__mro__ if not names.isdisjoint(vars(base))}
    files = {file_of(sys.modules.get(cls.__module__)) for cls in classes}
    inside = (f for f in files if f and f.startswith(str(session.config.rootpath)))
    conftests = filter(None, map(file_of, internals.conftests(session.config)))
    return {*(str(node.path) for node in parents if node), *inside, *conftests}
