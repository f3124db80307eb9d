"""Tells the state tracker where pytest's scopes begin and end, and reports the leaks it finds."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.model.results import Leak
from testrunner.model.units import Watch
from testrunner.protocol.from_worker import Leaked, Restart, Warned
from testrunner.protocol.to_worker import Assignment
from testrunner.state.changes import Hints
from testrunner.state.imports import watch_imports
from testrunner.state.named import registry
from testrunner.state.objects.paths import path_states
from testrunner.state.objects.watched import CONTAINERS
from testrunner.state.owners import Owners, file_of, namespace_of
from testrunner.state.tracker import Reset, Scope, Tracker
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.reset.advice import Adviser
from testrunner.worker.selection.identity import id_of
from testrunner.worker.session.plugins import has_foreign_hooks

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

    def __init__(self, current: Current) -> None:
        self.poison: str | None = None  # It describes a leak that has made this process unusable.
        self.is_child = False  # A child's parent replaces it, so it need not ask the controller.
        self.runs_one_test = False
        # The wide fixtures that are set up, each with its node and the tracker's time before that.
        self.wide_fixtures: dict[Any, tuple[Any, int]] = {}
        self.fixture_values: dict[str, Any] = {}  # Only values that `restore_state` reaches into.
        self.after_test: list[Callable[[Scope, pytest.Session], None]] = []
        self.leaked: set[str] = set()  # The states that this worker's tests have left changed.
        # The containers of the project's modules and classes. By default the tracker skips them.
        self.projects_containers: list[Any] = []
        self.has_left_objects = False  # This worker's tests have changed the project's objects.
        self._has_found_containers = False
        self._test_began = 0
        self._current = current
        self._channel = current.channel
        self._scopes: dict[object, Scope] = {}
        self._complaints: set[str] = set()
        self._reset: Reset | None = None

    @property
    def _assignment(self) -> Assignment:
        return self._current.assignment

    def begin(self, session: pytest.Session, needs_objects: bool) -> None:
        """Prepare for a worker's first test. A fork keeps its parent's tracker if that suits."""
        self.poison = None
        self.after_test = []
        self.leaked = set()
        self.has_left_objects = False
        assignment = self._assignment
        earlier = self._reset
        watch = _watch(assignment, needs_objects)
        if earlier and watch:
            watch = max(watch, earlier.watch)
        reset = Reset(
            assignment.separation.reset,
            assignment.separation.kept_state,
            assignment.separation.listed_state,
            watch,
            assignment.separation.reports_objects,
        )
        if reset == earlier:
            return
        if earlier:
            self.tracker.reapply_leaks(None if reset.is_on else 0)
            self.tracker.release()
        else:
            registry.load_entry_points(self._complain)
        self._reset = reset
        paths = path_states(
            assignment.separation.listed_state if watch else (), lambda: self.fixture_values
        )
        owners = Owners(assignment.rootdir, _test_files(session))
        self.tracker = Tracker(owners, replace(reset, paths=paths), self._complain)
        self._adviser = Adviser(owners, assignment.rootdir)
        between = (f"pytest_runtest_{name}" for name in _BETWEEN_TESTS)
        self.tracker.is_quiet_between_tests = not has_foreign_hooks(session.config, between)

    @contextmanager
    def watching_imports(self) -> Iterator[None]:
        stop_watching = watch_imports(self.tracker.importing)
        try:
            yield
        finally:
            stop_watching()

    def find_containers(self) -> None:
        """Fill `projects_containers`. Call this before a fork, so that it is paid for once."""
        if not self._has_found_containers:
            self.projects_containers = self._containers()
            self._has_found_containers = True

    def _containers(self) -> list[Any]:
        owners = self.tracker.owners
        modules = (m for m in list(sys.modules.values()) if owners.side_of(file_of(m)))
        values = [value for module in modules for value in _named_values(namespace_of(module))]
        classes = {id(v): v for v in values if issubclass(type(v), type) and owners.is_own(v)}
        values += (value for cls in classes.values() for value in _named_values(vars(cls)))
        return list({id(v): v for v in values if type(v) in CONTAINERS}.values())

    def show_all_leaks(self) -> None:
        """Put the leaks back, for the hooks and handlers that end a process, as under pytest."""
        if self._reset:
            self.tracker.reapply_leaks(since=0)

    def pytest_unconfigure(self) -> None:
        self.wide_fixtures.clear()
        self.fixture_values.clear()
        self.projects_containers.clear()
        if self._reset:
            self.show_all_leaks()  # `atexit` handlers are still to run.
            self.tracker.release()
            del self._adviser

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Wrap the nodes that are not yet set up. pytest's own hook sets them up just after."""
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
            self.tracker.expect_changes()
            yield
            return
        self.wide_fixtures[fixturedef] = (request.node, self.tracker.now)
        scope = self.scope_of(request.node)
        scope.fixtures.append(fixturedef.func)
        with self.tracker.on_behalf_of(scope, sees=None):
            outcome = yield
            root = f"<fixture {fixturedef.argname}>"
            if (
                any(x.startswith(root) for x in self._assignment.separation.listed_state)
                and not outcome.excinfo
            ):
                self.fixture_values[root] = outcome.get_result()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self) -> Wrapper:
        self._test_began = self.tracker.now
        yield
        self.tracker.reapply_leaks(None)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        """A hook that checks on the test after its tear-down sees what the test has left."""
        yield
        if not self.tracker.is_quiet_between_tests:
            self.tracker.reapply_leaks(self._test_began)

    def scope_of(self, node: Any) -> Scope:
        return self._scopes.get(node, self.tracker.outermost)

    def pytest_warning_recorded(self, warning_message: Any, when: str) -> None:
        if when == "runtest" and self._assignment.probe:
            self._channel.send(Warned(warning_message.category.__name__))

    def _set_up(self, node: Any, real: Callable[[Any], None]) -> None:
        __tracebackhide__ = True
        scope_id = id_of(node, self._assignment.unit) or self._assignment.unit.file
        cls = getattr(node, "cls", None) or object
        bases = tuple(base.__module__ for base in inspect.getmro(cls))
        is_plain = type(node).__module__.startswith("_pytest.")
        scope = self._scopes[node] = Scope(scope_id, isinstance(node, pytest.Item), bases, is_plain)
        self.tracker.open(scope)
        del node.setup
        try:
            real(node)
        finally:
            if scope.is_test or not is_plain:
                self.tracker.expect_changes()

    def _tear_down(self, node: Any, real: Callable[[Any], None]) -> None:
        __tracebackhide__ = True
        vars(node).pop("teardown", None)
        scope = self._scopes.get(node)
        if not (scope and scope.is_plain):
            self.tracker.expect_changes()
        try:
            real(node)
        finally:
            if scope:
                del self._scopes[node]
                self.tracker.close(scope, is_last=self.runs_one_test)
                self._report(scope, node)
                if scope.is_test:
                    for listener in self.after_test:
                        listener(scope, node.session)

    def _report(self, scope: Scope, node: Any) -> None:
        self.has_left_objects |= scope.has_left_objects
        if scope.leaks or (scope.clues and scope.is_test):
            leaks = tuple(self._explained(leak, scope, node) for leak in dict.fromkeys(scope.leaks))
            self._channel.send(Leaked(leaks, tuple(scope.clues), scope.is_test))
            self.leaked.update(leak.state for leak in leaks)
        if scope.poison and not self.poison:
            self.poison = f"{scope.id} leaked {scope.poison}, which cannot be restored"
            if not self.is_child:
                self.restart_worker(node.session, self.poison)

    def _explained(self, leak: Leak, scope: Scope, node: Any) -> Leak:
        leak = replace(leak, scope=scope.id)
        with self.tracker.working():
            hints = scope.hints.get(leak.state, Hints())
            leak = self._adviser.explained(leak, hints, node, scope.fixtures)
        return leak

    def restart_worker(self, session: pytest.Session, reason: str | None) -> None:
        self._channel.send(Restart(reason))
        self._current.stop(session, is_unfit=True)

    def _complain(self, subject: str, error: str) -> None:
        if subject not in self._complaints:
            self._complaints.add(subject)
            self._channel.send(Notice(f"{subject} raised {error}"))


def _named_values(namespace: Mapping[str, Any]) -> Iterator[Any]:
    return (value for name, value in namespace.items() if not str(name).startswith("__"))


def _watch(assignment: Assignment, needs_objects: bool) -> Watch:
    if not assignment.separation.watch or "*" in assignment.separation.kept_state:
        return Watch.NOTHING
    if needs_objects or assignment.separation.listed_state:
        return Watch.OBJECTS
    return assignment.separation.watch


def _test_files(session: pytest.Session) -> set[str]:
    """Return the test files, the conftests, and the files that classes or tests come from."""
    items = session.items
    parents = {item.parent for item in items}
    classes = {node.obj for node in parents if isinstance(node, pytest.Class)}
    names = {item.originalname for item in items if isinstance(item, pytest.Function)}
    classes |= {base for cls in classes for base in cls.__mro__ if not names.isdisjoint(vars(base))}
    files = {file_of(sys.modules.get(cls.__module__)) for cls in classes}
    inside = (f for f in files if f and f.startswith(str(session.config.rootpath)))
    conftests = filter(None, map(file_of, internals.conftests(session.config)))
    return {*(str(node.path) for node in parents if node), *inside, *conftests}
