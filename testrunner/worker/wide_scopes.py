"""The fixtures that a worker sets up and tears down for its isolated children."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.worker import pytest_internals as internals
from testrunner.worker.state_plugin import StatePlugin
from testrunner.worker.teardowns import TearDownPlugin

# In a child. A fixture's generator that is freed would run its `finally` blocks.
_disowned: list[object] = []


class WideScopes:
    """Also a plugin, so that this happens under pytest's capturing and warning filters."""

    def __init__(self, tear_downs: TearDownPlugin) -> None:
        self._tear_downs = tear_downs
        self._instead: Callable[[], None] | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        if self._instead is None:
            return None
        self._instead()
        return True

    def is_ready(self, item: pytest.Item, isolation: Isolation) -> bool:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return _last_kept(item, isolation) in internals.active_nodes(item.session) and all(
            fixture.cached_result is not None
            and (name not in parameters or fixture.cached_result[1] is parameters[name])
            for name, fixture in _wide_fixtures(item, isolation)
        )

    def set_up(self, item: pytest.Item, isolation: Isolation) -> bool:
        """Returns whether there was anything to do. An error is kept for the child to meet."""
        if self.is_ready(item, isolation):
            return False
        names = [name for name, _ in _wide_fixtures(item, isolation)]
        self._pass_through(item, names, _last_kept(item, isolation))
        return True

    def tear_down(self, item: pytest.Item, following: pytest.Item | None) -> None:
        needed = following.listchain() if following else []
        if any(node not in needed for node in internals.active_nodes(item.session)):
            self._pass_through(item, [], following, reports=True)

    def _pass_through(
        self, item: Any, names: list[str], following: Any, reports: bool = False
    ) -> None:
        """The test's set-up, of only these fixtures, and its tear-down, with no call between."""

        def log(call: pytest.CallInfo[object]) -> None:
            report = item.ihook.pytest_runtest_makereport(item=item, call=call)
            item.ihook.pytest_runtest_logreport(report=report)

        def both_phases() -> None:
            hook = item.ihook
            setup = _call("setup", lambda: hook.pytest_runtest_setup(item=item))
            # A fixture that is torn down for its next parameter raises only once.
            if setup.excinfo and self._tear_downs.errors:
                log(setup)
            call = _call(
                "teardown", lambda: hook.pytest_runtest_teardown(item=item, nextitem=following)
            )
            # A plugin's hook may have raised before pytest's own was reached.
            rest = _call("teardown", lambda: internals.tear_down_until(item.session, following))
            for failed in (phase for phase in (call, rest) if phase.excinfo and reports):
                log(failed)

        internals.set_up_only(item, names)
        self._instead = both_phases
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self._instead = None
            internals.forget_run(item)


def disown(session: pytest.Session, state: StatePlugin) -> Callable[[], None]:
    """In a child: all that is set up by now is the worker's to tear down.

    Returns what runs the finalizers that the child's tests add to those fixtures.
    """
    inherited = [internals.finalizers_of(fixture) for fixture in state.wide_fixtures]
    for finalizers in (
        *inherited,
        *(entry[0] for entry in internals.active_nodes(session).values()),
    ):
        _disowned.extend(finalizers)
        finalizers.clear()

    def finalise() -> None:
        for finalizers in reversed(inherited):
            while finalizers:
                finalizers.pop()()

    return finalise


def _call(phase: Any, action: Callable[[], object]) -> pytest.CallInfo[object]:
    return pytest.CallInfo.from_call(action, phase, (pytest.exit.Exception, KeyboardInterrupt))


def _last_kept(item: pytest.Item, isolation: Isolation) -> Any:
    """The narrowest node that belongs to the worker."""
    chain = item.listchain()[:-1]
    if isolation is Isolation.CLASS:
        chain = [node for node in chain if not isinstance(node, pytest.Class)]
    return chain[-1]


def _wide_fixtures(item: Any, isolation: Isolation) -> Iterator[tuple[str, Any]]:
    narrow = ["function"]
    if isolation is Isolation.CLASS or item.getparent(pytest.Class) is None:
        narrow.append("class")
    overrides = internals.parameter_scopes(item)
    for name in getattr(item, "fixturenames", ()):
        if definitions := internals.fixture_definitions(item).get(name):
            scope = overrides[name].value if name in overrides else definitions[-1].scope
            if scope not in narrow:
                yield name, definitions[-1]


def wide_parameters(item: Any) -> list[tuple[str, int]]:
    """Tests that differ in these cannot share what the worker has set up."""
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    names = (name for name, _ in _wide_fixtures(item, Isolation.CLASS) if name in indices)
    return [(name, id(item.callspec.params[name])) for name in names]
