"""The work that an ended worker leaves to new ones: a second try at the import, or its rest."""

from collections.abc import Sequence
from dataclasses import replace

from testrunner import events
from testrunner.execution.accounting.outstanding import Outstanding
from testrunner.execution.accounting.unit_status import UnitStatus
from testrunner.execution.work_queue import Work
from testrunner.model.units import ALL_DEVICES
from testrunner.protocol.from_worker import Needs


class FollowUps:
    def __init__(
        self, work: Work, status: UnitStatus, outstanding: Outstanding, emit: events.Consumer
    ) -> None:
        self.added: list[Work] = []
        self._work = work
        self._unit = work.unit
        self._status = status
        self._outstanding = outstanding
        self._emit = emit

    def retry_with_all_devices(self) -> None:
        """Tests that were found with all devices visible may exist, or import, only that way."""
        outstanding = self._outstanding
        missing = tuple(outstanding.unconfirmed.elements())
        outstanding.unconfirmed.clear()
        if not (outstanding.announced or outstanding.deferred):
            self._status.errors.clear()
            self._status.skipped = None
            self._status.is_void = True
        self._add_with_needs(Needs(False, ALL_DEVICES, None), missing)

    def can_retry_alone(self) -> bool:
        """Whether the worker ran beside others, and had reported nothing of its file yet."""
        has_begun = (
            self._outstanding.pending
            or self._outstanding.deferred
            or self._status.has_selected
            or self._status.errors
        )
        return not (has_begun or self._unit.serial or self._work.joins)

    def retry_alone(self, memory_death: str) -> None:
        self._emit(events.Notice(f"{self._unit.file}: {memory_death}; it is tried again alone"))
        self.added.append(Work(replace(self._unit, serial=True), self._work.is_owed))
        self._outstanding.unconfirmed.clear()

    def continue_with(self, tests: tuple[str, ...], alone: bool) -> None:
        unit = replace(self._unit, tests=tests, serial=self._unit.serial or alone)
        self.added.append(Work(unit, is_owed=True, follows_failure=True))
        restart = self._status.restart
        if restart and restart.reason:
            self._emit(events.Notice(f"{restart.reason}, so a new worker goes on"))

    def add_deferred(self) -> None:
        for needs, tests in self._outstanding.deferred.items():
            self._add_with_needs(needs, tests)

    def _add_with_needs(self, needs: Needs, tests: Sequence[str]) -> None:
        """The tests keep at least the resources that their unit had."""
        is_serial = needs.is_serial or self._unit.serial
        unit = replace(
            self._unit,
            tests=tuple(tests),
            serial=is_serial,
            slot=self._unit.slot if needs.slot is None else needs.slot,
            devices=ALL_DEVICES if is_serial else max(needs.devices, self._unit.devices),
            is_narrow=needs.is_narrow,
            position=needs.position,
        )
        self.added.append(Work(unit, is_owed=True))
