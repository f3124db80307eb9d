"""What a run shows of a list of expected failures: what to add, what to drop, and what is dead."""

import os
from collections.abc import Iterator
from dataclasses import replace

from testrunner import events
from testrunner.expectations import Action, Entry, Match, decisive
from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result
from testrunner.settings.expected_failures import ExpectedFailures
from testrunner.support.wording import at_most, error_line, matches

_MOST_NAMED = 5  # An update names all.
_MOST_REASON = 200


class Review:
    """Compares a run with the list of expected failures.

    It judges only tests that ran, so that a shard or a single file can make an update.
    """

    def __init__(self, known: ExpectedFailures, is_whole: bool) -> None:
        """If the run `is_whole`, it has every file of the suite."""
        self._known = known
        self._expectations = known.expectations
        self._is_whole = is_whole
        self._rootdir = ""
        self._files: dict[int, tuple[str, ...]] = {}  # By unit, until it has collected them.
        self._collected: set[str] = set()
        self._unsure: set[str] = set()  # Files of which some tests may not have been seen.
        self._matched: set[str] = set()
        # Both are keyed by the test or import, spelled as the list would have it.
        self._failing: dict[str, Entry] = {}  # The entry to add.
        self._passing: dict[str, list[Entry]] = {}  # The entries that match.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._rootdir = event.rootdir
            case events.UnitStarted(unit, file):
                self._files[unit] = event.files or (file,)
            case events.UnitSelected(unit):
                self._collected.update(self._files.get(unit, ()))
                self._matched.update(event.listed)
            case events.UnitLeft(_, tests) | events.UnitGave(_, tests):
                self._matched.update(str(e) for t in tests for e in self._expectations.matching(t))
            case events.TestFinished(result=result):
                self._test_finished(result)
            case events.TestJudged(id=test_id, is_excused=True):
                self._failing.pop(test_id, None)
            case events.UnitFinished():
                self._unit_finished(event)

    def conclude(self, is_update: bool) -> Iterator[str]:
        """Yields the notes for the user."""
        path = os.path.relpath(self._known.path)
        most = None if is_update else _MOST_NAMED
        if is_update:
            self._known.read()  # It may have been edited while the tests ran.
            self._expectations = self._known.expectations
            added, dropped = self._changes()
            self._known.update(added, dropped)
            skips = sum(entry.action is Action.SKIP for entry in added)
            hangs = f" ({skips} of them hung, and will not be run)" if skips else ""
            yield f"{path}: {len(added)} added{hangs}, {len(dropped)} dropped"
        dead_entries = filter(self._is_dead, self._expectations.entries)
        if dead := list(dict.fromkeys(map(str, dead_entries))):
            yield _listing(f"{path} has {_entries(len(dead))} that no test matches", dead, most)
        if idle := self._idle(is_update):
            yield _listing(
                f"{path} has {_entries(len(idle))} under which nothing failed", idle, most
            )

    def _test_finished(self, result: Result) -> None:
        entries = self._expectations.matching(result.id)
        self._matched.update(map(str, entries))
        file, name = TestId.parse(result.id)
        if result.outcome.is_failure or (result.is_listed and result.outcome is Outcome.XFAILED):
            has_hung = result.outcome is Outcome.TIMEOUT or (
                result.ending and result.ending.timeout
            )
            action = Action.SKIP if has_hung else Action.XFAIL
            reason = f"{result.missing} is missing" if result.missing else result.message
            self._failing[result.id] = Entry(file, Match.TEST, name, action, reason[:_MOST_REASON])
        elif result.outcome in (Outcome.PASSED, Outcome.XPASSED) and decisive(entries):
            self._passing[result.id] = entries

    def _unit_finished(self, event: events.UnitFinished) -> None:
        files = self._files.pop(event.unit, ())
        file = event.file
        if event.error or event.skipped or not event.complete:
            self._unsure.update(files or [file])
        subject = Entry(file, Match.IMPORT)
        if event.import_error:
            action = Action.SKIP if event.ending and event.ending.timeout else Action.XFAIL
            reason = error_line(event.import_error)[:_MOST_REASON]
            self._failing[str(subject)] = replace(subject, action=action, reason=reason)
        elif file in self._collected - self._unsure and self._expectations.of_import(file):
            self._passing[str(subject)] = self._expectations.imports_of(file)

    def _entries_for(self, entry: Entry) -> list[Entry]:
        if entry.match is Match.IMPORT:
            return self._expectations.imports_of(entry.file)
        return self._expectations.matching(str(entry))

    def _changes(self) -> tuple[list[Entry], set[Entry]]:
        added = []
        dropped: set[Entry] = set()
        layer = self._known.last_layer
        for name, new in self._failing.items():
            entries = self._entries_for(new)
            old = decisive(entries)
            if not old or (old.action is Action.XFAIL and new.action is not Action.XFAIL):
                added.append(new)
                dropped.update(e for e in entries if e.layer == layer and str(e) == name)
        for name in self._passing.keys() - self._failing.keys():
            exact = [e for e in self._passing[name] if str(e) == name and _is_exact(e)]
            dropped.update(entry for entry in exact if entry.layer == layer)
            if (rest := decisive(e for e in self._passing[name] if e not in dropped)) in exact:
                added.append(Entry(rest.file, rest.match, rest.text, Action.RUN))
        return added, dropped

    def _is_dead(self, entry: Entry) -> bool:
        is_here = os.path.isdir(self._rootdir) and entry.file.endswith(".py")
        if "*" in entry.file:
            unseen = (file for file in self._unsure if matches(file, entry.file))
            if entry.match is Match.IMPORT:
                unseen = (f for f in self._unsure | self._collected if matches(f, entry.file))
            return self._is_whole and str(entry) not in self._matched and not any(unseen)
        if entry.file in self._collected and entry.file not in self._unsure:
            return entry.match is not Match.IMPORT and str(entry) not in self._matched
        return is_here and not os.path.exists(os.path.join(self._rootdir, entry.file))

    def _idle(self, is_update: bool) -> list[str]:
        """Return the entries under which nothing failed, and that the user must be told of.

        In an update these are the ones that it does not drop. Otherwise they are the imports, for
        which no test's outcome stands.
        """
        passing = {entry for entries in self._passing.values() for entry in entries}
        failing = {entry for new in self._failing.values() for entry in self._entries_for(new)}
        return sorted(
            str(entry)
            for entry in passing - failing
            if entry.action is not Action.RUN
            and (not _is_exact(entry) if is_update else entry.match is Match.IMPORT)
        )


def _is_exact(entry: Entry) -> bool:
    return entry.match in (Match.TEST, Match.IMPORT) and "*" not in entry.file


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"


def _listing(title: str, names: list[str], most: int | None) -> str:
    return "\n  ".join([f"{title}:", *at_most(names, most, ", which an update names")])
