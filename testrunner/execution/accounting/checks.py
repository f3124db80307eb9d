"""Runs a file again as a whole, where splitting it or isolation may have hidden a failure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.work_queue import Work
from testrunner.model import Outcome, Result, Unit, whole_files


class Checks:
    def __init__(self, units: Sequence[Unit]) -> None:
        self._planned = {unit.key: unit for unit in whole_files(units)}
        self._checked: set[tuple[str, str]] = set()
        self._failures: dict[tuple[str, str], list[Result]] = defaultdict(list)

    def after(self, ledger: Ledger) -> list[Work]:
        """Call before the ledger is closed."""
        unit = ledger.unit
        if not ledger.unseen or unit.key in self._checked:
            return []
        self._checked.add(unit.key)
        whole = replace(self._planned[unit.key], serial=True, claim=unit.claim)
        return [Work(whole, is_owed=True, check=ledger.unseen)]

    def forget_checks(self) -> None:
        """One of them may have come to nothing."""
        self._checked.clear()

    def note(self, ledger: Ledger) -> None:
        """Call once it is closed."""
        self._failures[ledger.unit.key] += ledger.failed

    def ready(self, work: Work) -> Work:
        """A check neither repeats a failure that is known, nor runs what has crashed or hung."""
        if not work.check:
            return work
        failures = self._failures[work.unit.key]
        fatal = tuple(result.id for result in failures if result.outcome is not Outcome.FAILED)
        known = frozenset(result.torn_down or result.id for result in failures)
        return replace(work, unit=replace(work.unit, avoided=fatal), known=known)
