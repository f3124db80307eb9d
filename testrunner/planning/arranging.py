"""Cuts units so that they run tests in an order that was made for the whole suite."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from testrunner.model import Unit


def pieces(units: Sequence[Unit], order: Sequence[str]) -> list[Unit]:
    """One for each stretch of the order that lies in one unit. Other tests are left out."""
    by_file = defaultdict(list)
    for unit in units:
        by_file[unit.file].append(unit)
    owned = [
        (unit, test)
        for test in order
        for unit in by_file[test.partition("::")[0]]
        if unit.part.takes(test)
    ]
    sizes, found = Counter(unit for unit, _ in owned), []
    for unit, stretch in groupby(owned, key=lambda pair: pair[0]):
        tests = tuple(test for _, test in stretch)
        found.append(replace(unit, tests=tests, estimate=unit.estimate * len(tests) / sizes[unit]))
    return found


def in_turn(units: Sequence[Unit], slots: int) -> list[Unit]:
    """The pieces of a file share a slot, since its tests have never run beside each other."""
    divided = (file for file, count in Counter(unit.file for unit in units).items() if count > 1)
    slot_of = {file: number % slots for number, file in enumerate(divided)}
    return [replace(unit, slot=slot_of.get(unit.file)) for unit in units]
