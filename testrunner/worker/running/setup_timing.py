"""Measures what a class or a module costs apart from its tests, since each slice pays that."""

from typing import Any

import pytest

from testrunner.events import SetUpTimed
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.process.clock import Clock
from testrunner.worker.selection.identity import id_of

_LEAST_SECONDS = 0.05  # A shorter set-up is not reported.


class SetUpTimingPlugin:
    def __init__(self, current: Current) -> None:
        self._channel = current.channel
        self._unit = current.assignment.unit
        self._seconds = {"class": 0.0, "module": 0.0}  # Spent during the running test, by scope.
        self._has_module_fixture = False
        self._ending = ""  # The scope that ends with the running test.

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, request: Any) -> Wrapper:
        start = Clock.now()
        scope = request.scope
        yield
        # Outside a class, each test gets such a fixture of its own.
        if scope in self._seconds and not isinstance(request.node, pytest.Item):
            self._seconds[scope] += Clock.now() - start
            self._has_module_fixture |= scope == "module"

    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if nextitem and nextitem.parent is item.parent:
            self._ending = ""
        elif self._has_module_fixture and not (nextitem and nextitem.path == item.path):
            self._ending = "module"
        else:
            self._ending = "class" if isinstance(item.parent, pytest.Class) else ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """pytest has no hook for a fixture's tear-down, so the last test's stands for it."""
        if report.when == "teardown" and self._ending:
            self._seconds[self._ending] += report.duration

    def test_ended(self, item: pytest.Item) -> None:
        of_class, of_module = self._seconds.values()
        if of_class + of_module >= _LEAST_SECONDS:
            seconds = round(of_class, 3), round(of_module, 3)
            self._channel.send(SetUpTimed(0, id_of(item, self._unit), *seconds))
        self._seconds = dict.fromkeys(self._seconds, 0.0)
