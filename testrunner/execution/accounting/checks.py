"""Runs a file again as a whole, where splitting it or isolation may have hidden a failure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.work_queue import Work
from testrunner.model.results import Outcome, Result
from testrunner.model.units import Unit, whole_files


class Checks:
    def __init__(self, units: Sequence[Unit]) -> None:
        self._planned = {unit.key: unit for unit in whole_files(units)}
        self._checked: set[tuple[str, str]] = set()
        self._failures: dict[tuple[str, str], list[Result]] = defaultdict(list)

    def needed_after(self, ledger: Ledger) -> list[Work]:
        """Return the check that the unit needs, if any. Call before the ledger is closed."""
        unit = ledger.unit
        change = ledger.status.hidden_change
        if not change or unit.key in self._checked:
            return []
        self._checked.add(unit.key)
        whole = replace(self._planned[unit.key], serial=True, claim=unit.claim)
        return [Work(whole, is_owed=True, check=change)]

    def forget_checks(self) -> None:
        """Allow each file to be checked again, since an earlier check may have been lost."""
        self._checked.clear()

    def note_failures(self, ledger: Ledger) -> None:
        """Remember the unit's failures. Call after the ledger is closed."""
        self._failures[ledger.unit.key] += ledger.outcomes.failed

    def prepare(self, work: Work) -> Work:
        """A check neither repeats a failure that is known, nor runs what has crashed or hung."""
        if not work.check:
            return work
        failures = self._failures[work.unit.key]
        fatal = tuple(result.id for result in failures if result.outcome is not Outcome.FAILED)
        known = frozenset(result.torn_down or result.id for result in failures)
        return replace(work, unit=replace(work.unit, avoided=fatal), known=known)
