"""Notices when tests change an object that a hook reads at the session's end.

`merge` cannot learn that from reports.
"""

from collections.abc import Sequence
from typing import Any

import pytest

from testrunner.events import GateFed
from testrunner.state.objects.outlines import outline
from testrunner.worker.current import Wrapper
from testrunner.worker.process.channel import Channel
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.running.holdings import read_at_the_end


class GateWatch:
    def __init__(
        self, state: StatePlugin, channel: Channel, hooks: Sequence[Any], items: list[pytest.Item]
    ) -> None:
        self._state = state
        self._channel = channel
        self._hooks = hooks
        self._items = list(items)
        self._before: list[Any] | None = self._outline()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        yield
        if self._state.is_child:  # What an isolated test has changed ends with its process.
            self.look()

    def look(self) -> None:
        if self._before is not None and self._outline() != self._before:
            self._channel.send(GateFed(0))
            self._before = None

    def _outline(self) -> list[Any]:
        owners = self._state.tracker.owners
        return outline(read_at_the_end(self._hooks, self._items, owners)[0], owners)[0]
