"""What a worker does about the list of expected failures. The controller judges the outcomes."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from testrunner.expectations import Action, Entry, Expectations
from testrunner.ids import TestId
from testrunner.protocol.to_worker import Assignment
from testrunner.support.codec import from_json
from testrunner.worker.selection.identity import id_of


class Listed:
    def __init__(self, assignment: Assignment) -> None:
        self._unit, self._is_only = assignment.unit, assignment.selection.takes_only_listed
        path = assignment.selection.expected_failures
        entries = from_json(tuple[Entry, ...], Path(path).read_bytes()) if path else ()
        self._expectations = Expectations(entries)

    def why_not_import(self, file: str) -> str | None:
        return self._why_not_run(self._expectations.of_import(file))

    def leaves_out(self, item: pytest.Item) -> bool:
        if not self._is_only:
            return False
        test_id, listed = id_of(item, self._unit), self._expectations
        return not (listed.of_test(test_id) or listed.of_import(TestId.parse(test_id).file))

    def mark_skips(self, items: Iterable[pytest.Item]) -> None:
        for item in items if self._expectations else ():
            if reason := self._why_not_run(self._expectations.of_test(id_of(item, self._unit))):
                item.add_marker(pytest.mark.skip(reason=reason))

    def entries_for(self, items: Iterable[pytest.Item]) -> tuple[str, ...]:
        ids = (id_of(item, self._unit) for item in items) if self._expectations else ()
        return tuple({str(e): None for test in ids for e in self._expectations.matching(test)})

    def _why_not_run(self, entry: Entry | None) -> str | None:
        if self._is_only or entry is None or entry.action is not Action.SKIP:
            return None
        return ": ".join(filter(None, ("listed as not to be run", entry.note)))
