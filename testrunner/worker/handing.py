"""Notices that a test leaves something which later tests of its file would find under pytest.

Such a file is not divided. If that has already happened, it runs once more, whole.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import pytest

from testrunner.protocol import Handed
from testrunner.state.threads import other_threads
from testrunner.state.tracker import Scope
from testrunner.worker import descriptors
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.sharing import outline
from testrunner.worker.state_plugin import StatePlugin
from testrunner.worker.streams import StreamsPlugin

_MOST_OBJECTS = 20_000
# Objects are compared after the first test, after the last, and in between within these limits.
_LEAST_PAUSE, _SHARE_OF_THE_TIME = 0.25, 0.02


class HandingPlugin:
    _now = staticmethod(perf_counter)

    def __init__(self, state: StatePlugin, streams: StreamsPlugin, channel: Channel) -> None:
        self.has_seen = False
        self._state, self._streams, self._channel = state, streams, channel
        self._roots: list[Any] = []
        self._before: list[Any] | None = None
        self._is_watching = self._is_last = self._has_found = False
        self._due = 0.0

    def begin(self, items: Sequence[pytest.Item]) -> None:
        module = getattr(items[0].getparent(pytest.Module), "obj", None)
        # What a class holds now, since its set-up and unittest give it further attributes.
        nodes = (node for node in {item.parent for item in items} if isinstance(node, pytest.Class))
        classes = {id(base): base for node in nodes for base in node.obj.__mro__}
        own = filter(self._state.tracker.owners.is_own, classes.values())
        names = (pair for owner in filter(None, (module, *own)) for pair in vars(owner).items())
        self._roots = [
            v for name, v in names if name[:2] not in ("__", "@p") and id(v) not in classes
        ]
        self._is_watching = True
        self._state.after_test.append(self._after_test)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> Wrapper:
        if self._is_watching and self._before is None:
            self._before = self._look()
        self._is_last = nextitem is None
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, request: Any) -> Wrapper:
        if not self._is_watching or isinstance(request.node, pytest.Item | pytest.Class):
            yield
            return
        self._has_found |= self._look() != self._before
        held = descriptors.sockets()
        outcome = yield
        # A second worker would start that server too, perhaps on the same port.
        self._has_found |= descriptors.sockets() > held or bool(other_threads())
        self._roots += [] if outcome.excinfo else [outcome.get_result()]
        self._before = self._look()

    def _after_test(self, scope: Scope, session: pytest.Session) -> None:
        if not self._is_watching:
            return
        self._has_found |= scope.has_left_objects or not all(x.restored for x in scope.leaks)
        if not self._has_found and (self._is_last or (start := self._now()) >= self._due):
            self._has_found = self._look() != self._before
            if not self._is_last:
                self._due = start + max(_LEAST_PAUSE, (self._now() - start) / _SHARE_OF_THE_TIME)
        if self._has_found:
            self._channel.send(Handed(scope.id))
            self.has_seen, self._is_watching, self._roots = True, False, []

    def _look(self) -> list[Any]:
        objects = outline(self._roots, self._state.tracker.owners, _MOST_OBJECTS)[0]
        return [objects, self._streams.running_on()]

    def pytest_unconfigure(self) -> None:
        self._roots = []
