"""Runs files in other orders, to bring out dependences that the usual one hides."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.failure_log import Failure, FailureLog
from testrunner.diagnosis.trials import Order
from testrunner.ids import TestId, class_of
from testrunner.metadata import Isolation
from testrunner.model.results import Outcome
from testrunner.model.units import Unit

USUAL, ALONE, TWICE = "in the usual order", "each test alone", "each test twice"


def shuffled(tests: Sequence[str], generator: random.Random) -> Order:
    """A class stays together, as it would under any runner, or its set-up would be repeated."""
    classes: dict[str, list[str]] = {}
    for test in tests:
        class_name = class_of(test)
        group = str(TestId(TestId.parse(test).file, class_name)) if class_name else test
        classes.setdefault(group, []).append(test)
    groups = generator.sample(list(classes.values()), len(classes))
    return tuple(test for group in groups for test in generator.sample(group, len(group)))


def other_orders(
    units: Sequence[Unit], tests: Mapping[str, Sequence[str]], count: int, seed: int
) -> Iterator[tuple[str, list[Unit]]]:
    usual = {replace(u, select=()): tuple(filter(u.takes, tests.get(u.file, ()))) for u in units}
    several = [unit for unit, order in usual.items() if len(order) > 1]
    yield "in reverse", [replace(u, tests=usual[u][::-1]) for u in several]
    for number in range(1, count + 1):
        orders = (shuffled(usual[u], random.Random(f"{seed}:{number}:{u.file}")) for u in several)
        changed = [replace(unit, tests=order) for unit, order in zip(several, orders, strict=True)]
        yield f"in random order {number}", changed
    yield ALONE, [replace(u, tests=usual[u], isolation=Isolation.TEST) for u in several]
    doubled = {u: tuple(t for test in order for t in (test, test)) for u, order in usual.items()}
    yield TWICE, [replace(unit, tests=order) for unit, order in doubled.items() if order]


class OrderLog:
    """Hears the events of each order in turn, and remembers where each test passed or failed."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self.tests: dict[str, list[str]] = {}  # By file, in the usual order.
        self._units = units
        self._unit_of: dict[str, int] = {}  # Each test's unit in the usual order, as reported.
        self._passes: dict[str, tuple[list[str], int] | None] = {}
        self._failures: dict[str, tuple[str, Failure]] = {}
        self._failed_in: defaultdict[str, set[str]] = defaultdict(set)
        self.begin(USUAL)

    def begin(self, circumstances: str) -> None:
        self._circumstances = circumstances
        self._failure_log = FailureLog(self._units)
        self._orders: dict[int, list[str]] = {}
        self._files: dict[int, str] = {}

    def __call__(self, event: events.Event) -> None:
        self._failure_log(event)
        if isinstance(event, events.UnitStarted):
            self._files[event.unit] = event.file
        if not isinstance(event, events.TestFinished):
            return
        test = event.result.id
        order = self._orders.setdefault(event.unit, [])
        is_alone = self._circumstances == ALONE
        if self._circumstances == USUAL:
            self.tests.setdefault(self._files.get(event.unit, event.file), []).append(test)
            self._unit_of[test] = event.unit
        has_passed = event.result.outcome is Outcome.PASSED and self._circumstances != TWICE
        if has_passed and not self._passes.get(test):
            self._passes[test] = None if is_alone or not order else (order, len(order))
        order.append(test)
        if self._failure_log.failures and test in self._unit_of:
            failure = replace(self._failure_log.failures.pop(), unit_number=self._unit_of[test])
            if is_alone:
                failure = replace(failure, position=0)
            self._failed_in[test].add(self._circumstances)
            self._failures.setdefault(test, (self._circumstances, failure))

    def finds(self) -> Iterator[tuple[str, Failure, int]]:
        """Where each test first failed, and in how many orders that have it once."""
        for test, (circumstances, failure) in self._failures.items():
            order, position = self._passes.get(test) or ([], 0)
            failure.passes_after = tuple(order[:position]) or None
            yield circumstances, failure, len(self._failed_in[test] - {TWICE})
