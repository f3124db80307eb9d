"""The leaks that reset has undone, which a wider tear-down must see as it would under pytest."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from testrunner.state.changes import Change, Entry
from testrunner.state.values import merged


class Undone:
    def __init__(self, poll: Callable[[], list[Change]]) -> None:
        """`poll` gives the changes since it was last called, by anyone."""
        self.count = 0
        self.since: int | None = None  # The leaks from this count on are in force just now.
        self._poll = poll
        self._leaks: dict[Entry, list[tuple[int, Change]]] = {}
        self._clean: dict[Entry, Any] = {}  # The values that the leaks in force have displaced.

    def add(self, leak: Change) -> None:
        earlier = self._leaks.get(leak.entry, []) if leak.source.accumulates else []
        self._leaks[leak.entry] = [*earlier, (self.count, leak)]
        self.count += 1

    def needs_work(self, since: int | None) -> bool:
        return bool(self._clean) or (since is not None and since < self.count)

    def put_in_force(self, since: int | None) -> None:
        """Redo exactly the leaks from that count on. All other changes must have been polled."""
        for entry in _by_rank(self._clean):
            self._put(entry, self._clean[entry])
        self._clean = {}
        if since is None:
            return
        for entry in _by_rank(self._leaks):
            source, key = entry
            value = source.seen(key)
            for count, leak in self._leaks[entry]:
                if count < since:
                    continue
                if source.is_equal(value, leak.before):
                    value = leak.after
                elif source.accumulates:
                    value = merged(value, leak.before, leak.after)
            for change in self._put(entry, value):
                self._clean.setdefault(change.entry, change.before)

    def net(self, change: Change) -> Change:
        """What a change that was made while leaks are in force does to the state without them."""
        source, entry = change.source, change.entry
        if entry not in self._clean:
            return change
        before = self._clean.pop(entry)
        after = merged(before, change.before, change.after) if source.accumulates else change.after
        leaks = self._leaks.get(entry, [])
        since = self.since or 0
        self._leaks[entry] = [(count, leak) for count, leak in leaks if count < since]
        if not source.is_equal(after, change.after):
            self._clean[entry] = after
            self._leaks[entry].append((since, replace(change, before=after)))
        return replace(change, before=before, after=after)

    def _put(self, entry: Entry, value: Any) -> list[Change]:
        source, key = entry
        if source.is_equal(source.seen(key), value):
            return []
        with suppress(Exception):
            source.put(key, value)
        return [*source.poll(), *self._poll()]


def _by_rank(entries: dict[Entry, Any]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry[0].rank)
