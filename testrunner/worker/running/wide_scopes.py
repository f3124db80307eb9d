"""Sets up and tears down the wider fixtures that a process holds for its forks."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.worker import pytest_internals as internals
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.teardowns import TearDownPlugin, leaves

_STRAY = (pytest.PytestUnraisableExceptionWarning, pytest.PytestUnhandledThreadExceptionWarning)
# A child keeps its parent's finalizers here. A fixture's generator, if freed, would run `finally`.
_disowned: list[object] = []


class WideScopes:
    """It is a plugin, so that fixtures run under pytest's capturing and warning filters."""

    def __init__(self, tear_downs: TearDownPlugin) -> None:
        self._tear_downs = tear_downs
        self._replacement_protocol: Callable[[], None] | None = None
        self._skipped: pytest.Item | None = None
        self._stray_errors: dict[pytest.Item, BaseException] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        if self._replacement_protocol is None:
            return None
        self._replacement_protocol()
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A fixture's error is cached for the child, but pytest raises a stray error only once."""
        __tracebackhide__ = True
        if self._replacement_protocol is None and item in self._stray_errors:
            raise self._stray_errors[item]

    def is_ready(self, item: pytest.Item, isolation: Isolation) -> bool:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return _last_kept(item, isolation) in internals.active_nodes(item.session) and all(
            fixture.cached_result is not None
            and (name not in parameters or fixture.cached_result[1] is parameters[name])
            for name, fixture in _wide_fixtures(item, isolation)
        )

    def share_wide_parameters(self, items: Sequence[pytest.Item], live: Container[Any]) -> bool:
        """Whether these tests want one parameter of each fixture that outlasts their file.

        Of the fixtures that are `live`, that has to be the present one.
        """
        wanted: dict[Any, object] = {}
        for item in items:
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            if not parameters:
                continue
            for name, fixture in _wide_fixtures(item, Isolation.FILE):
                if name in parameters:
                    is_live = fixture in live and fixture.cached_result
                    first = fixture.cached_result[1] if is_live else parameters[name]
                    if wanted.setdefault(fixture, first) is not parameters[name]:
                        return False
        return True

    def set_up(self, item: pytest.Item, isolation: Isolation) -> bool:
        """Return whether there was anything to set up. An error is kept for the child to raise."""
        if self.is_ready(item, isolation):
            return False
        names = [name for name, _ in _wide_fixtures(item, isolation)]
        self._run_without_call(item, names, _last_kept(item, isolation))
        return True

    def is_skipped(self, item: pytest.Item) -> bool:
        """Whether the test has been found to skip before its fixtures are set up."""
        return item is self._skipped

    def tear_down(self, item: pytest.Item, following: pytest.Item | None) -> None:
        needed = following.listchain() if following else []
        if any(node not in needed for node in internals.active_nodes(item.session)):
            self._run_without_call(item, [], following, reports=True)

    def _run_without_call(
        self, item: Any, names: list[str], following: Any, reports: bool = False
    ) -> None:
        """Run the test's set-up, of only these fixtures, and its tear-down, but not the test."""

        def log(call: pytest.CallInfo[object]) -> None:
            report = item.ihook.pytest_runtest_makereport(item=item, call=call)
            item.ihook.pytest_runtest_logreport(report=report)

        def both_phases() -> None:
            hook = item.ihook
            setup = _call("setup", lambda: hook.pytest_runtest_setup(item=item))
            if setup.excinfo and setup.excinfo.errisinstance(pytest.skip.Exception):
                self._skipped = item
            # A fixture that is torn down for its next parameter raises only once.
            if setup.excinfo and (self._tear_downs.errors or (reports and _is_stray(setup))):
                log(setup)
            call = _call(
                "teardown", lambda: hook.pytest_runtest_teardown(item=item, nextitem=following)
            )
            # A plugin's hook may have raised before pytest's own was reached.
            rest = _call("teardown", lambda: internals.tear_down_until(item.session, following))
            if reports:
                for phase in (call, rest):
                    if phase.excinfo:
                        log(phase)
            else:
                for phase in (setup, call):
                    if phase.excinfo and _is_stray(phase):
                        self._stray_errors.setdefault(item, phase.excinfo.value)

        internals.set_up_only(item, names)
        self._replacement_protocol = both_phases
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self._replacement_protocol = None
            internals.forget_run(item)


class Inherited:
    """The finalizers that a fork has inherited from its parent's fixtures and nodes."""

    def __init__(self, session: pytest.Session, state: StatePlugin) -> None:
        self._session = session
        self._of_fixtures = [internals.finalizers_of(fixture) for fixture in state.wide_fixtures]
        of_nodes = [entry[0] for entry in internals.active_nodes(session).values()]
        self._counts = [(each, len(each)) for each in (*self._of_fixtures, *of_nodes)]

    def disown(self) -> Callable[[], None]:
        """Leave those finalizers to the parent. Return a function that runs any added since."""
        vars(internals.setup_state(self._session)).pop("teardown_exact", None)
        for finalizers, count in self._counts:
            _disowned.extend(finalizers[:count])
            del finalizers[:count]
        return self._finalise

    def _finalise(self) -> None:
        for finalizers in reversed(self._of_fixtures):
            while finalizers:
                finalizers.pop()()


@contextmanager
def outlasting(last: pytest.Item, following: pytest.Item | None) -> Iterator[None]:
    """Keep packages and the session from being torn down with the `last` test, or at a stop."""
    state = internals.setup_state(last.session)
    real = state.teardown_exact

    def teardown_exact(nextitem: Any) -> None:
        __tracebackhide__ = True
        if nextitem is None or nextitem is following:
            nodes = reversed(internals.active_nodes(last.session))
            nextitem = next(filter(_outlasts_a_file, nodes), last.session)
        real(nextitem)

    state.teardown_exact = teardown_exact
    try:
        yield
    finally:
        vars(state).pop("teardown_exact", None)


def _outlasts_a_file(node: Any) -> bool:
    """Before version 8, a package is a kind of file to pytest."""
    files = (each for each in node.listchain() if isinstance(each, pytest.File | pytest.Item))
    return all(isinstance(each, pytest.Package) for each in files)


def _call(phase: Any, action: Callable[[], object]) -> pytest.CallInfo[object]:
    return pytest.CallInfo.from_call(action, phase, (pytest.exit.Exception, KeyboardInterrupt))


def _is_stray(call: pytest.CallInfo[object]) -> bool:
    """Whether a finaliser or a thread has raised meanwhile, and a filter makes that an error."""
    errors = leaves(call.excinfo.value) if call.excinfo else ()
    return any(isinstance(error, _STRAY) for error in errors)


def _last_kept(item: pytest.Item, isolation: Isolation) -> Any:
    """Return the narrowest node that the parent process sets up."""
    chain = item.listchain()[:-1]
    if isolation is Isolation.FILE:
        chain = list(filter(_outlasts_a_file, chain))
    if isolation is Isolation.CLASS:
        chain = [node for node in chain if not isinstance(node, pytest.Class)]
    return chain[-1]


def _wide_fixtures(item: Any, isolation: Isolation) -> Iterator[tuple[str, Any]]:
    narrow = ["function", "class", "module"] if isolation is Isolation.FILE else ["function"]
    if isolation is Isolation.CLASS or item.getparent(pytest.Class) is None:
        narrow.append("class")
    overrides = internals.parameter_scopes(item)
    for name in getattr(item, "fixturenames", ()):
        if definitions := internals.fixture_definitions(item).get(name):
            scope = overrides[name].value if name in overrides else definitions[-1].scope
            if scope not in narrow:
                yield name, definitions[-1]


def wide_parameters(item: Any) -> list[tuple[str, int]]:
    """Return the parameters of wide fixtures. Tests that differ in them cannot share a set-up."""
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    names = (name for name, _ in _wide_fixtures(item, Isolation.CLASS) if name in indices)
    return [(name, id(item.callspec.params[name])) for name in names]
