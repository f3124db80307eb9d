"""Finds one assignment's tests among those of the session, and tells the controller of them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import pytest

from testrunner.events import Notice, UnitLeft, UnitSelected
from testrunner.ids import TestId, without_parameters
from testrunner.metadata import Frequency
from testrunner.model.units import WHOLE
from testrunner.protocol.from_worker import (
    Collected,
    DevicesLacking,
    FileSkipped,
    Message,
    Needs,
    Problem,
)
from testrunner.protocol.to_worker import Assignment
from testrunner.selection import Choice, Decision, LeftOut
from testrunner.support.wording import counted
from testrunner.worker.selection.identity import agree_with_first, id_of, is_named, repetition
from testrunner.worker.selection.selector import SelectorPlugin
from testrunner.worker.slots.xdist_groups import slots_of

_BATCH = 2000  # Ids per message, which bounds what the controller holds at once.
_UNSTABLE = (
    "its tests have other ids each time that it is collected, so its slices do not add up; "
    "give them fixed names, or list the file in keep_whole"
)


class Announcement:
    def __init__(self, selector: SelectorPlugin, rules: Assignment, variant: str) -> None:
        """`variant` is the session's, which is the same in each slot."""
        self._selector, self._rules, self._unit = selector, rules, rules.unit
        collection = selector.collection
        self._positions = collection.positions
        self._files = {name: collection.files[name] for name in rules.unit.files}
        self._problems: list[Problem] = []
        self._in_other_parts: list[str] = []
        self.deferred: dict[Needs, list[pytest.Item]] = {}
        # A trial may run tests of other files before its victim.
        named = (TestId.parse(test).file for test in self._unit.tests or ())
        imported = self._unit.imports if self._unit.takes_imports else ()
        names = list(dict.fromkeys([*self._files, *imported, *named]))
        for name in names:
            record = rules.workplace.first_collection(name, variant)
            is_stable = agree_with_first(collection.in_collection_order(name), record)
            if not is_stable and self._unit.part.slice[1] > 1:
                self._problems.append(Problem(_UNSTABLE))
        items = [item for name in names for item in collection.files[name].items]
        self.items = self._for_this_worker(sorted(items, key=self._positions.__getitem__))

    @property
    def has_more(self) -> bool:
        """Whether a later worker of this session goes on with the file."""
        return any(needs.position for needs in self.deferred)

    def messages(self) -> Iterator[Message]:
        if not self._rules.is_joining:
            yield from self._collection_problems()
            yield from self._problems
            for needs, items in ((None, self.items), *self.deferred.items()):
                for start in range(0, len(items), _BATCH):
                    yield Collected(tuple(map(self._id, items[start : start + _BATCH])), needs)
            for start in range(0, len(self._in_other_parts), _BATCH):
                yield UnitLeft(0, tuple(self._in_other_parts[start : start + _BATCH]))
            yield from self._lacking_devices()
        yield self._selected()

    def _id(self, item: pytest.Item) -> str:
        return id_of(item, self._unit)

    def _collection_problems(self) -> Iterator[Message]:
        for name, file in self._files.items():
            for problem in file.problems:
                # A unit of several files has to say which it is.
                if self._unit.is_joint and isinstance(problem, Problem):
                    yield Problem(f"{name} {problem.text}")
                elif self._unit.is_joint and isinstance(problem, FileSkipped):
                    yield Notice(f"{name} is skipped: {problem.reason}")
                else:
                    yield problem

    def _lacking_devices(self) -> Iterator[DevicesLacking]:
        unit = self._unit
        by_need: defaultdict[int, list[str]] = defaultdict(list)
        own = None if unit.tests is None else set(unit.tests)
        avoided = set(unit.avoided)
        for file in self._files.values():
            for item, needed in file.lacking_devices.items():
                is_own = own is None or self._id(item) in own
                if is_own and unit.part.takes(self._id(item)) and self._id(item) not in avoided:
                    by_need[needed].append(self._id(item))
        return (DevicesLacking(tuple(tests), needed) for needed, tests in by_need.items())

    def _selected(self) -> UnitSelected:
        files, selector = self._files.values(), self._selector
        decisions = [pair for file in files for pair in file.decisions]
        left_out = [(item, decision.left_out) for item, decision in decisions if decision.left_out]
        counts = Counter(why for item, why in left_out if self._unit.part.takes(self._id(item)))
        deselected = {item for item, why in left_out if why is LeftOut.DESELECTED}
        devices = min((file.devices_wanted for file in files if file.devices_wanted), default=0)
        grounds = selector.grounds.grounds(deselected, LeftOut.FREQUENCY in counts, devices)
        others = (item for f in files for item in f.all_items if item not in self._positions)
        # From the choices, `diff` knows why a test is in no job, and in which it would be.
        is_filtered = any(why is not LeftOut.DESELECTED for why in counts)
        has_tiers = any(decision.frequency is not Frequency.PULL for _, decision in decisions)
        is_explained = self._rules.selection.explain or is_filtered or has_tiers
        choices = self._choices(decisions) if is_explained else ()
        selected = UnitSelected(0, dict(counts), choices, grounds)
        return replace(selected, listed=selector.listed.entries_for(others))

    def _choices(self, decisions: list[tuple[pytest.Item, Decision]]) -> tuple[Choice, ...]:
        counts: Counter[tuple[str, Decision]] = Counter()
        for item, decision in decisions:
            scope = without_parameters(self._id(item))
            if getattr(item, "cls", None) and not self._selector.reader.differs_from_class(item):
                scope = str(TestId.parse(scope).parent)
            counts[scope, decision] += 1
        return tuple(
            Choice(scope, decision.left_out is None, decision.reason, count, decision.frequency)
            for (scope, decision), count in counts.items()
        )

    def _for_this_worker(self, items: list[pytest.Item]) -> list[pytest.Item]:
        unit, rules = self._unit, self._rules
        if avoided := set(unit.avoided):
            items = [item for item in items if self._id(item) not in avoided]
        if unit.select and unit.slot is not None and unit.launch.variant:
            items = [item for item in items if is_named(self._id(item), unit)]
        if unit.part != WHOLE:
            items = self._in_part(items)
        if unit.tests is not None:
            items = self._exactly(items, unit.tests)
        has_multi_device = bool(self._selector.job_filter.devices)
        if rules.placement.defer_serial or rules.placement.defer_groups or has_multi_device:
            items = self._defer_unfit(items)
        if self._needs_no_other_device(items):
            self.deferred[Needs(is_serial=False, devices=1, slot=None, is_narrow=True)] = items
            return []
        return self._until_another_file(items) if rules.placement.keeps_order else items

    def _in_part(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen = []
        for item in items:
            test_id = self._id(item)
            if self._unit.part.takes(test_id):
                chosen.append(item)
            elif self._unit.tests is None:
                self._in_other_parts.append(test_id)
        return chosen

    def _exactly(self, items: list[pytest.Item], ids: Sequence[str]) -> list[pytest.Item]:
        """The tests with these ids, in that order. An id that is repeated repeats its test."""
        by_id: defaultdict[str, deque[pytest.Item]] = defaultdict(deque)
        for item in items:
            by_id[self._id(item)].append(item)
        if self._rules.selection.requires_all and (missing := [i for i in ids if not by_id[i]]):
            listed = "\n".join(missing)
            self._problems.append(
                Problem(f"it lacks {counted(len(missing), 'test')} here:\n{listed}")
            )
        for test_id, wanted in Counter(ids).items():
            found = by_id[test_id]
            while 0 < len(found) < wanted:
                found.append(repetition(found[0]))
        return [by_id[test_id].popleft() for test_id in ids if by_id[test_id]]

    def _defer_unfit(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Defers the tests that need a serial worker, more devices or another slot."""
        rules, placement = self._rules, self._rules.placement
        serial = {item for item in items if item.get_closest_marker("serial")}
        # pytest keeps the order within a file, so one serial test makes its whole file serial.
        if serial and not rules.conventions.divides_files:
            files = {item.path for item in serial}
            serial = {item for item in items if item.path in files}
        slots = slots_of(items, rules) if placement.defer_groups else {}
        devices = self._selector.job_filter.devices
        chosen = []
        for item in items:
            needs = Needs(item in serial, devices.get(item, 1), slots.get(item))
            must_run_alone = needs.is_serial and placement.defer_serial
            lacks_devices = 0 < placement.leased < needs.devices
            if must_run_alone or lacks_devices or needs.slot not in (None, placement.slot):
                self.deferred.setdefault(needs, []).append(item)
            else:
                chosen.append(item)
        return chosen

    def _needs_no_other_device(self, items: list[pytest.Item]) -> bool:
        """Whether these tests are left to a worker that cannot see the devices of others."""
        placement = self._rules.placement
        if not (items and placement.sees_others and placement.leased) or self._rules.is_joining:
            return False
        return self._selector.job_filter.single_device.issuperset(items)

    def _until_another_file(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Defers the tests that come after one of another file in `session.items`.

        A plugin or the parameters of a wide fixture can interleave the tests of several files.
        """
        positions = self._positions
        own = {positions[item] for file in self._files.values() for item in file.items}
        for count, pair in enumerate(pairwise(items), 1):
            earlier, later = (positions.get(item, 0) for item in pair)
            if not own.issuperset(range(earlier, later)):
                needs = Needs(is_serial=False, devices=1, slot=None, position=later)
                self.deferred[needs] = items[count:]
                return items[:count]
        return items
