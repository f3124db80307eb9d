"""Tells the tests that use the job's device from those that stay on the host."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pytest

from testrunner import metadata
from testrunner.selection import Traits
from testrunner.worker.current import Wrapper


@dataclass(eq=False)
class DeviceUsePlugin:
    _device: str
    _traits_of: Callable[[pytest.Item], Traits]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Wrapper:
        self._before = (self._allocations(), metadata.times_asked_for_device())
        self._has_passed = True
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapper:
        outcome = yield
        if not outcome.excinfo and hasattr(self, "_before"):
            report = outcome.get_result()
            self._has_passed &= report.passed
            if report.when == "teardown" and not self._has_used(self._traits_of(item)):
                report.is_on_host = True

    def _has_used(self, traits: Traits) -> bool:
        allocations, asked = self._before
        if traits.devices_to_lease(2) > 1:
            return True  # In processes of its own, as a rule.
        if (now := self._allocations()) and now != allocations:
            return True
        # A test may fail or skip before it allocates, and a backend may not count allocations.
        is_meant_to = bool(traits.hardware) or metadata.times_asked_for_device() > asked
        return is_meant_to and (now is None or not self._has_passed)

    def _allocations(self) -> int | None:
        """So far, on the current device. This does not start it."""
        module = getattr(sys.modules.get("torch"), "__dict__", {}).get(self._device)
        with suppress(Exception):
            statistics = module.memory_stats()  # type: ignore[union-attr]
            return int(statistics["allocation.all.allocated"]) if statistics else 0
        return None
