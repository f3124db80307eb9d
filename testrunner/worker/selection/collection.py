"""Records what a session has collected, file by file, and what the selection has made of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import pytest

from testrunner.protocol.from_worker import FileSkipped, Problem, Rejected
from testrunner.protocol.to_worker import Assignment
from testrunner.selection import Decision
from testrunner.worker.selection.identity import assign_ids, file_of_test


@dataclass
class CollectedFile:
    all_items: list[pytest.Item] = field(default_factory=list)  # Its tests before any selection.
    items: list[pytest.Item] = field(default_factory=list)  # Its tests in `session.items`.
    decisions: list[tuple[pytest.Item, Decision]] = field(default_factory=list)
    # The tests that are left to a runner with more devices, each with the number that it needs.
    lacking_devices: dict[pytest.Item, int] = field(default_factory=dict)
    devices_wanted: int = 0  # If a test was left out for lack of devices, the fewest one needs.
    problems: list[Problem | FileSkipped | Rejected] = field(default_factory=list)


class Collection:
    def __init__(self, assignment: Assignment) -> None:
        self._unit = assignment.unit
        self._is_of_a_suite = assignment.startup.session is not None
        self.files: defaultdict[str, CollectedFile] = defaultdict(CollectedFile)  # By file id.
        self.positions: dict[pytest.Item, int] = {}  # Each test's index in `session.items`.
        self._collected_at: dict[pytest.Item, int] = {}
        self._id_counts: Counter[str] = Counter()

    def file_of(self, node: pytest.Item | pytest.Collector) -> CollectedFile:
        """A session for one file charges all to that file, even the errors of its directory."""
        if self._is_of_a_suite:
            return self.files[file_of_test(node, self._unit)]
        return self.files[self._unit.file]

    def note_collected(self, item: pytest.Item) -> None:
        self._collected_at.setdefault(item, len(self._collected_at))

    def in_collection_order(self, file: str) -> list[pytest.Item]:
        """All the file's tests, in an order that no plugin has shuffled by their ids."""
        places = self._collected_at
        return sorted(self.files[file].all_items, key=lambda item: places.get(item, len(places)))

    def assign_ids(self, items: Iterable[pytest.Item]) -> None:
        assign_ids(items, self._unit, self._id_counts)

    def record_order(self, session: pytest.Session) -> None:
        """Call this once no hook can change `session.items` any more."""
        self.assign_ids(session.items)
        for position, item in enumerate(session.items):
            self.positions[item] = position
            self.file_of(item).items.append(item)
