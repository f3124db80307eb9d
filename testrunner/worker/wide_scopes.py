"""The fixtures that a worker sets up and tears down for its isolated children."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.state.code import reach
from testrunner.worker import teardowns
from testrunner.worker.state_plugin import StatePlugin


class WideScopes:
    """Also a plugin, so that this happens under pytest's capturing and warning filters."""

    def __init__(self, state: StatePlugin) -> None:
        self._state = state
        self._instead: Callable[[], None] | None = None
        self._asserts: dict[object, bool] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        if self._instead is None:
            return None
        self._instead()
        return True

    def is_ready(self, item: pytest.Item, isolation: Isolation) -> bool:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return _last_kept(item, isolation) in item.session._setupstate.stack and all(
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
        self._asserts.clear()
        return True

    def tear_down(self, item: pytest.Item, following: pytest.Item | None) -> None:
        needed = following.listchain() if following else []
        if any(node not in needed for node in item.session._setupstate.stack):
            self._pass_through(item, [], following, reports=True)

    def asserting(self, item: pytest.Item, isolation: Isolation) -> str | None:
        """What has a tear-down that asserts, and so has to see the changes that this test makes."""
        chain = _last_kept(item, isolation).listchain()
        owners: list[tuple[str, Any, Any]] = [
            (node.nodeid, node, teardowns.of_node) for node in chain
        ]
        owners += [
            (f"the fixture {name}", fixture, teardowns.of_fixture)
            for name, fixture in _wide_fixtures(item, isolation)
        ]
        is_own = self._state.tracker.evidence.is_own
        for label, owner, callbacks in owners:
            if owner not in self._asserts:
                self._asserts[owner] = any(reach(c, is_own).asserts for c in callbacks(owner))
            if self._asserts[owner]:
                return label or "the session"
        return None

    def disown(self, session: pytest.Session) -> None:
        """In a child: all that is set up by now is the worker's to tear down."""
        for finalizers, _ in session._setupstate.stack.values():
            finalizers.clear()
        for fixture in self._state.wide_fixtures:
            fixture._finalizers.clear()

    def _pass_through(
        self, item: Any, names: list[str], following: Any, reports: bool = False
    ) -> None:
        """The test's set-up, of only these fixtures, and its tear-down, with no call between."""

        def fill_fixtures() -> None:
            for name in names:
                item._request.getfixturevalue(name)

        def both_phases() -> None:
            hook = item.ihook
            _call("setup", lambda: hook.pytest_runtest_setup(item=item))
            call = _call(
                "teardown", lambda: hook.pytest_runtest_teardown(item=item, nextitem=following)
            )
            # A plugin's hook may have raised before pytest's own was reached.
            rest = _call("teardown", lambda: item.session._setupstate.teardown_exact(following))
            for failed in (phase for phase in (call, rest) if phase.excinfo and reports):
                report = hook.pytest_runtest_makereport(item=item, call=failed)
                hook.pytest_runtest_logreport(report=report)

        if hasattr(item, "_initrequest"):
            item._initrequest()
            item._request._fillfixtures = fill_fixtures
        self._instead = both_phases
        try:
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        finally:
            self._instead = None
            if hasattr(item, "_initrequest"):
                item._initrequest()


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
    overrides = getattr(getattr(item, "callspec", None), "_arg2scope", {})
    for name in getattr(item, "fixturenames", ()):
        if definitions := item._fixtureinfo.name2fixturedefs.get(name):
            scope = overrides[name].value if name in overrides else definitions[-1].scope
            if scope not in narrow:
                yield name, definitions[-1]


def wide_parameters(item: Any) -> list[tuple[str, int]]:
    """Tests that differ in these cannot share what the worker has set up."""
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    names = (name for name, _ in _wide_fixtures(item, Isolation.CLASS) if name in indices)
    return [(name, id(item.callspec.params[name])) for name in names]
