"""Decides by a test's metadata whether it is in the job, and notes what it needs to run."""

from dataclasses import replace

import pytest

from testrunner.errors import MetadataError
from testrunner.metadata import Isolation
from testrunner.model.units import ALL_DEVICES
from testrunner.protocol.from_worker import Problem
from testrunner.protocol.to_worker import Assignment
from testrunner.selection import Decision, LeftOut, Traits, decide
from testrunner.worker.selection.collection import CollectedFile
from testrunner.worker.selection.listed import ListedFailures
from testrunner.worker.selection.traits import TraitReader


class JobFilter:
    def __init__(self, assignment: Assignment, reader: TraitReader, listed: ListedFailures) -> None:
        self._rules, self._reader, self._listed = assignment, reader, listed
        self.devices: dict[pytest.Item, int] = {}  # How many a test needs, if more than one.
        self.single_device: set[pytest.Item] = set()  # The tests known to need just one device.
        self.declared_isolation: dict[pytest.Item, Isolation] = {}

    def admit(self, item: pytest.Item, file: CollectedFile) -> bool:
        """Returns whether the test is in the job, and records the decision in its file."""
        try:
            traits = self._reader.traits(item)
        except MetadataError as error:
            if Problem(str(error)) not in file.problems:
                file.problems.append(Problem(str(error)))
            return False
        decision = decide(self._rules.job, traits)
        if self._listed.leaves_out(item):
            decision = Decision(LeftOut.UNLISTED.value, decision.left_out or LeftOut.UNLISTED)
        needed = self._devices_lacking(traits, decision)
        if needed and self._rules.selection.has_peers:
            file.lacking_devices[item] = needed
            return False
        file.decisions.append((item, decision))
        if needed:
            file.devices_wanted = min(file.devices_wanted or needed, needed)
        if traits.isolation:
            self.declared_isolation[item] = traits.isolation
        if (devices := traits.devices_to_lease(self._rules.placement.leasable)) > 1:
            self.devices[item] = devices
        elif traits.needs_just_one:
            self.single_device.add(item)
        return decision.left_out is None

    def _devices_lacking(self, traits: Traits, decision: Decision) -> int:
        """How many devices a test needs if it is left out for lack of them alone, or else 0."""
        if decision.left_out not in (LeftOut.HARDWARE, LeftOut.NARROWED):
            return 0
        with_all = decide(replace(self._rules.job, device_count=ALL_DEVICES), traits)
        return 0 if with_all.left_out else max(traits.min_devices or 0, 2)
