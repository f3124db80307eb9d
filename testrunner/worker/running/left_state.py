"""Notices that a test leaves something which later tests of its file would find under pytest.

Such a file is not divided. If that has already happened, it runs once more, whole.
"""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import pytest

from testrunner.protocol.from_worker import StateLeftForLaterTests
from testrunner.state.objects.outlines import outline
from testrunner.state.threads import other_threads
from testrunner.state.tracker import Scope
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.process import descriptors
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.clock import Clock
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.streams import SeedingPlugin

_MOST_OBJECTS = 1500  # This many are compared for the file and for each fixture, nearest first.
# Objects are compared at the end of a divided file, and before that only within these limits.
_LEAST_PAUSE = 0.15  # Seconds.
_SHARE_OF_THE_TIME = 0.02


class LeftStatePlugin:
    def __init__(self, state: StatePlugin, streams: SeedingPlugin, channel: Channel) -> None:
        self.has_seen = self.is_divided = False
        self._state = state
        self._streams = streams
        self._channel = channel
        self._roots: list[list[Any]] = []
        self._before: list[Any] = []  # The generators' states, then an outline for each root.
        self._is_watching = self._is_last = self._has_found = False
        self._due: float | None = None

    def begin(self, items: Sequence[pytest.Item]) -> None:
        module = getattr(items[0].getparent(pytest.Module), "obj", None)
        # Take a class's attributes now, since its set-up and unittest give it further ones.
        nodes = (node for node in {item.parent for item in items} if isinstance(node, pytest.Class))
        classes = {id(base): base for node in nodes for base in node.obj.__mro__}
        own = filter(self._state.tracker.owners.is_own, classes.values())
        holders = [holder for holder in (module, *own) if holder]
        names = (pair for holder in holders for pair in vars(holder).items())
        values = (value for name, value in names if name[:2] not in ("__", "@p"))
        self._roots = [[v for v in values if id(v) not in classes and not _is_bare_function(v)]]
        self._state.find_containers()
        self._roots.append(self._state.projects_containers)
        self._is_watching = True
        self._state.after_test.append(self._after_test)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        """Outline new roots only now, since the wider fixtures are set up in every worker."""
        if self._is_watching and len(self._before) <= len(self._roots):
            self._before = self._before or [self._streams.file_wide_states()]
            self._before += map(self._outline, self._roots[len(self._before) - 1 :])

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        self._is_last = nextitem is None or nextitem.path != item.path
        if self._is_last and item not in internals.active_nodes(item.session):
            self._after_test(Scope(item.nodeid), item.session)  # It was skipped by a mark.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: Any) -> Wrapper:
        if not self._is_watching or isinstance(request.node, pytest.Item | pytest.Class):
            yield
            return
        held = descriptors.sockets()
        outcome = yield
        # A second worker would start that server too, perhaps on the same port.
        self._has_found |= descriptors.sockets() > held or bool(other_threads())
        if not outcome.excinfo:
            self._roots.append([outcome.get_result()])

    def _after_test(self, scope: Scope, session: pytest.Session) -> None:
        if not self._is_watching:
            return
        self._has_found |= scope.has_left_objects or not all(x.restored for x in scope.leaks)
        start = Clock.now()
        self._due = self._due or start + _LEAST_PAUSE
        is_due = self.is_divided if self._is_last else start >= self._due
        if is_due and not self._has_found:
            now = [self._streams.file_wide_states(), *map(self._outline, self._roots)]
            self._has_found = now[: len(self._before)] != self._before
            self._due = start + max(_LEAST_PAUSE, (Clock.now() - start) / _SHARE_OF_THE_TIME)
        if self._has_found:
            self._channel.send(StateLeftForLaterTests(scope.id))
            self.has_seen = True
            self._is_watching = False
            self._roots = []

    def _outline(self, roots: list[Any]) -> list[Any]:
        return outline(roots, self._state.tracker.owners, len(roots) + _MOST_OBJECTS)[0]


def _is_bare_function(value: object) -> bool:
    return type(value) is FunctionType and not (value.__closure__ or value.__defaults__)
