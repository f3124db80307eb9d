"""One leased entry on this runner: its work, and what the server has yet to hear of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from testrunner.execution.work_queue import Work
from testrunner.fleet.messages import End, Entry, Grant, Mark, Parcel, escaped, packed, unpack
from testrunner.model.units import ALL_DEVICES, Unit


@dataclass(eq=False)
class Claim:
    lease: int  # 0 for what concerns the runner as a whole.
    entry: Entry
    deaths: int = 0
    given: set[str] = field(default_factory=set)  # Tests that other entries answer for.
    gifts: int = 0
    unfinished: int = 0  # How much of its work waits or runs.
    # Failed tests that are not excused, and files with errors.
    failures: set[str] = field(default_factory=set)
    awaits_verdicts: bool = False
    tests: int = 0
    lines: bytearray = field(default_factory=bytearray)
    marks: dict[str, Mark] = field(default_factory=dict)

    def work_on(self, units: Sequence[Unit]) -> list[Work]:
        """`units` are how this machine runs the entry's unit of the plan."""
        entry = self.entry
        avoided = tuple(self.given)
        units = [
            replace(unit, claim=self.lease, is_piece=entry.is_piece or bool(avoided))
            for unit in units
        ]
        if entry.tests is None:
            return [Work(replace(unit, avoided=avoided)) for unit in units]
        unit = {unit.launch.variant: unit for unit in units}[entry.variant]
        tests = tuple(test for test in entry.tests if test not in self.given)
        unit = replace(unit, tests=tests, serial=entry.serial, is_narrow=entry.devices == 1)
        if entry.serial:
            unit = replace(unit, devices=ALL_DEVICES)
        return [Work(unit, is_owed=True)] if tests else []

    def mark(self, names: Iterable[str], mark: Mark) -> None:
        self.marks.update(dict.fromkeys(map(escaped, names), mark))

    def parcel(self, end: End = End.NOT_YET) -> Parcel:
        """Take out all that the server has yet to hear."""
        lines, self.lines = self.lines, bytearray()
        marks, self.marks = self.marks, {}
        events = packed(bytes(lines)) if lines else ""
        return Parcel(self.lease, events, marks=marks, end=end, tests=self.tests)


def claim_of(grant: Grant) -> Claim:
    given = (unpack(Entry, text).tests or () for text in grant.given)
    tests = {test for tests in given for test in tests}
    return Claim(grant.lease, entry_of(grant.name, grant.entry), grant.deaths, tests)


def entry_of(name: str, text: str) -> Entry:
    entry = unpack(Entry, text)
    if entry.name != name or name.partition(".")[0] != str(entry.unit) or entry.unit < 0:
        raise ValueError("it holds another entry")
    return entry
