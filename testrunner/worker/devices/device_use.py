"""Tells the tests that use the job's device from those that stay on the host."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import pytest

from testrunner import metadata
from testrunner.model.results import DeviceUse
from testrunner.selection import Traits
from testrunner.worker.current import Wrapper
from testrunner.worker.process import children


@dataclass(eq=False)
class DeviceUsePlugin:
    _device: str
    _traits_of: Callable[[pytest.Item], Traits]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Wrapper:
        self._before = (self._allocations(), metadata.times_asked_for_device())
        self._childrens_work = children.work_of_ended()
        self._has_passed = True
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapper:
        outcome = yield
        if not outcome.excinfo and hasattr(self, "_before"):
            report = outcome.get_result()
            self._has_passed &= report.passed
            if report.when == "teardown":
                report.device_use = self._measured().value
                if not self._has_used(self._traits_of(item)):
                    report.is_on_host = True

    def _measured(self) -> DeviceUse:
        before = self._before[0]
        now = self._allocations()
        if now and now != before:
            return DeviceUse.SOME
        if children.work_of_ended() != self._childrens_work or children.may_have_running_programs():
            return DeviceUse.PROCESSES
        return DeviceUse.UNKNOWN if now is None and "torch" in sys.modules else DeviceUse.NONE

    def _has_used(self, traits: Traits) -> bool:
        allocations, asked = self._before
        if traits.devices_to_lease(2) > 1:
            return True  # As a rule, such a test uses its devices in processes of its own.
        if (now := self._allocations()) and now != allocations:
            return True
        # A test may fail or skip before it allocates, and a backend may not count allocations.
        is_meant_to = bool(traits.hardware) or metadata.times_asked_for_device() > asked
        return is_meant_to and (now is None or not self._has_passed)

    def _allocations(self) -> int | None:
        """Count the allocations so far on the current device, without starting it."""
        module = getattr(sys.modules.get("torch"), "__dict__", {}).get(self._device)
        with suppress(Exception):
            statistics = module.memory_stats()  # type: ignore[union-attr]
            return int(statistics["allocation.all.allocated"]) if statistics else 0
        return None
