"""What a worker does about the list of expected failures. The controller judges the outcomes."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from testrunner.expectations import Action, Entry, Expectations
from testrunner.ids import TestId
from testrunner.protocol.to_worker import Assignment
from testrunner.support.codec import from_json
from testrunner.worker.selection.identity import id_of


class ListedFailures:
    def __init__(self, assignment: Assignment) -> None:
        self._unit = assignment.unit
        self._takes_only_listed = assignment.selection.takes_only_listed
        path = assignment.selection.expected_failures
        entries = from_json(tuple[Entry, ...], Path(path).read_bytes()) if path else ()
        self._expectations = Expectations(entries)

    def why_not_import(self, file: str) -> str | None:
        return self._why_not_run(self._expectations.of_import(file))

    def leaves_out(self, item: pytest.Item) -> bool:
        if not self._takes_only_listed:
            return False
        test_id = id_of(item, self._unit)
        listed = self._expectations
        return not (listed.of_test(test_id) or listed.of_import(TestId.parse(test_id).file))

    def mark_skips(self, items: Iterable[pytest.Item]) -> None:
        if not self._expectations:
            return
        for item in items:
            if reason := self._why_not_run(self._expectations.of_test(id_of(item, self._unit))):
                item.add_marker(pytest.mark.skip(reason=reason))

    def entries_for(self, items: Iterable[pytest.Item]) -> tuple[str, ...]:
        if not self._expectations:
            return ()
        ids = (id_of(item, self._unit) for item in items)
        entries = (str(entry) for test in ids for entry in self._expectations.matching(test))
        return tuple(dict.fromkeys(entries))

    def _why_not_run(self, entry: Entry | None) -> str | None:
        if self._takes_only_listed or entry is None or entry.action is not Action.SKIP:
            return None
        reason = "listed as not to be run"
        return f"{reason}: {entry.note}" if entry.note else reason
