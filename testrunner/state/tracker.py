"""Attributes each change of state to the scope that made it, and undoes leaks when a scope ends.

State is polled whenever control passes between a test, a wider fixture, an import and pytest
itself. A scope's account holds, for each thing that it changed, the value from before.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any

from testrunner.metadata import Harm
from testrunner.model.results import CHILD_PROCESSES, EXTRA_IMPORT, Leak
from testrunner.model.units import Watch
from testrunner.registration import IMPORT_ADVICE, State
from testrunner.state.changes import Change, Circumstances, Entry, Finding, Hints
from testrunner.state.named.registry import Complain
from testrunner.state.named.sources import NamedSources
from testrunner.state.objects.namespaces import Namespaces
from testrunner.state.objects.watched import Watched
from testrunner.state.owners import Owners, Side, file_of
from testrunner.state.undone import Undone
from testrunner.state.values import merged
from testrunner.support.records import frozen
from testrunner.support.wording import matches_any

_MOST_CLUES = 20


@frozen
class Reset:
    """The settings for watching and restoring state."""

    is_on: bool
    kept: Sequence[str]  # Patterns of states that tests share on purpose.
    listed: Sequence[str]  # Patterns of objects that are to be restored too.
    watch: Watch
    reports_objects: bool  # If false, they are compared only to learn if a file can be divided.
    paths: Sequence[State] = ()  # The listed states that no watcher reaches.


@dataclass(eq=False)
class Scope:
    """A test, or something wider such as a class or a module, and the changes that it has made."""

    id: str
    is_test: bool = False
    bases: tuple[str, ...] = ()  # The modules of its class's bases.
    is_plain: bool = False  # Its set-up and tear-down are nothing but those of its fixtures.
    fixtures: list[Any] = field(default_factory=list)  # The functions of its wider fixtures.
    account: dict[Entry, Any] = field(default_factory=dict)
    # Values from before someone else's change. Going back to one is no leak.
    tolerated: dict[Entry, Any] = field(default_factory=dict)
    leaks: list[Leak] = field(default_factory=list)
    hints: dict[str, Hints] = field(default_factory=dict)  # For its leaks, by state.
    clues: dict[str, None] = field(default_factory=dict)
    poison: str | None = None  # A state that is left unfit for any further test.
    has_left_objects: bool = False  # It has changed objects of the project, and they stay so.


class Tracker:
    def __init__(self, owners: Owners, reset: Reset, complain: Complain) -> None:
        self.owners = owners
        self.outermost = Scope("")
        self.is_quiet_between_tests = False  # No plugin could change anything there.
        self._is_between_tests = False  # Between two tests of one file, only pytest is at work.
        self._is_current = False  # No fixture and no test has run since the last poll.
        self._reset = reset
        self._complain = complain
        self._named = NamedSources(complain, reset.paths)
        self._namespaces = Namespaces(owners, reset.listed, reset.watch)
        self._undone = Undone(self._changes)
        self._named.poll()
        self._open = [self.outermost]
        self._owner: Scope | None = None  # None while pytest, a plugin or an import is at work.
        self._is_busy = False
        self._thread = get_ident()
        # What to go back to after a leak that stayed. A test that does so has only cleaned up.
        self._originals: dict[Entry, Any] = {}

    @property
    def now(self) -> int:
        """The present moment, as `reapply_leaks` takes it."""
        return self._undone.count

    @property
    def _is_poll_needless(self) -> bool:
        """Whether another poll would find nothing new."""
        return self._is_current and self.is_quiet_between_tests

    def open(self, scope: Scope) -> None:
        self.reapply_leaks(None)
        with self.working():
            self._open.append(scope)
            if not (self._is_between_tests and self._is_poll_needless):
                self._poll()
            self._is_between_tests = not scope.is_test
            self._owner = scope if scope.is_test else None
            self._is_current = scope.is_plain

    def close(self, scope: Scope, is_last: bool) -> None:
        """End the scope, and record its leaks and clues in it.

        After the last scope the process ends, which undoes all leaks but child processes.
        """
        self.reapply_leaks(None)
        with self.working():
            if scope.is_test or not self._is_poll_needless:
                self._poll()
            self._owner = None
            self._open.remove(scope)
            self._is_between_tests = len(self._open) > 1
            self._is_current = True
            if scope.account:
                self._settle(scope)
            if scope.is_test:
                self._namespaces.end_test()
        if is_last:
            scope.poison = None
            scope.leaks = [replace(x, restored=x.kind != CHILD_PROCESSES) for x in scope.leaks]

    def reapply_leaks(self, since: int | None) -> None:
        """Put back what has been undone since that moment, and nothing else."""
        if self._undone.needs_work(since):
            with self.working():
                self._poll()
                self._undone.put_in_force(since)
        self._undone.since = since

    def release(self) -> None:
        """Drop the copies of namespaces, which would keep objects from being finalised at exit."""
        del self._namespaces, self._named, self._undone
        outermost = self.outermost
        for table in (self._open, self._originals, outermost.account, outermost.tolerated):
            table.clear()
        outermost.fixtures.clear()

    def catch_up(self) -> None:
        """Poll while a fork is waiting for its turn, so that its test need not wait for that."""
        with self.working():
            self._poll()
            self._is_between_tests = self._is_current = True

    @contextmanager
    def on_behalf_of(self, scope: Scope, sees: int | None) -> Iterator[None]:
        """Charge a fixture's set-up or tear-down to this scope. It sees the leaks since `sees`."""
        # If so, what has asked for the fixture may go on running afterwards.
        is_nested = not self._is_current
        if self._is_poll_needless:
            previous = self._owner
            self._owner = scope
        else:
            previous = self._hand_over(scope)
        self._is_current = False
        seen = self._undone.since
        self.reapply_leaks(sees)
        try:
            yield
        finally:
            self._hand_over(previous)
            self.reapply_leaks(seen)
            self._is_current = not is_nested

    def expect_changes(self) -> None:
        """A test, or a fixture of its own, is about to run."""
        self._is_current = False

    @contextmanager
    def importing(self, name: str, importer: str) -> Iterator[None]:
        if self._is_busy:
            yield
            return
        previous = self._hand_over(None)
        yield
        self._hand_over(previous)
        if previous and name in sys.modules:
            side_of = self.owners.side_of
            state = f"import {name}"
            is_extra = side_of(importer) is Side.TESTS and side_of(file_of(sys.modules[name]))
            if is_extra and previous.is_test and not matches_any(state, self._reset.kept):
                leak = Leak(state, "not imported", "imported", False, EXTRA_IMPORT, IMPORT_ADVICE)
                previous.leaks.append(replace(leak, harm=Harm.ADDITION))
            else:
                _add_clue(previous, state)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Mark the runner's own work in a test's process, and keep dynamo and errors out of it."""
        self._is_busy = True
        try:
            with without_dynamo(), self._reporting_errors():
                yield
        finally:
            self._is_busy = False

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """No fault of ours may fail a test, nor go unseen."""
        try:
            yield
        except Exception as error:
            self._complain("a leak may have been missed: checking state", f"{error!r:.200}")

    def _hand_over(self, owner: Scope | None) -> Scope | None:
        previous = self._owner
        with self.working():
            self._poll()
        self._owner = owner
        return previous

    def _changes(self) -> list[Change]:
        # Much of torch's state is for one thread, so another would read other values.
        is_ours = get_ident() == self._thread
        return [*self._namespaces.poll(), *(self._named.poll() if is_ours else ())]

    def _poll(self) -> None:
        changes = list(map(self._undone.net, self._changes()))
        owner = self._owner
        for change in changes:
            if owner is None:
                self._excuse(change)
                continue
            owner.account.setdefault(change.entry, change.before)
            if not owner.is_test and owner in self._open:
                for inner in self._open[self._open.index(owner) + 1 :]:
                    inner.account.pop(change.entry, None)
                    inner.tolerated.pop(change.entry, None)
        if changes and not (owner and owner.is_test):
            self._namespaces.follow(changes, is_in_test=self._open[-1].is_test)

    def _excuse(self, change: Change) -> None:
        """No open scope answers for this change, and none may undo it."""
        entry = change.entry
        for scope in self._open:
            if entry in scope.account:
                scope.account[entry] = merged(scope.account[entry], change.before, change.after)
            else:
                scope.tolerated.setdefault(entry, change.before)

    def _settle(self, scope: Scope) -> None:
        entries = sorted(scope.account, key=lambda entry: entry[0].rank)
        outstanding = (self._outstanding(scope, entry) for entry in entries)
        changes = [change for change in outstanding if change]
        judges_objects = self._reset.reports_objects or bool(self._reset.listed)
        circumstances = Circumstances(
            self.owners, scope.is_test, changes, scope.bases, judges_objects
        )
        for entry in entries:
            with self._reporting_errors():
                if change := self._outstanding(scope, entry):
                    self._resolve(scope, change, circumstances)

    def _outstanding(self, scope: Scope, entry: Entry) -> Change | None:
        source, key = entry
        before, now = scope.account[entry], source.seen(key)
        if source.is_equal(before, now):
            return None
        if entry in scope.tolerated and source.is_equal(scope.tolerated[entry], now):
            return None
        return Change(source, key, before, now)

    def _resolve(self, scope: Scope, change: Change, circumstances: Circumstances) -> None:
        source = change.source
        name = source.name(change)
        judged = self._judge(scope, change, circumstances)
        finding = Finding.LEAK if self._is_listed(change, judged) else judged
        is_unreported = isinstance(source, Watched) and not self._reset.reports_objects
        if is_unreported and finding is Finding.LEFT:
            finding = Finding.CLUE
        if finding in (Finding.LEFT, Finding.LEAK):
            source.settle()
            source.poll()
            if self._outstanding(scope, change.entry) is None:
                return
            before, after = source.show(change)
        is_restored = finding in (Finding.LEAK, Finding.ORDINARY) and self._restore(change, finding)
        if finding in (Finding.LEFT, Finding.LEAK):
            leak = Leak(name, before, after, is_restored, source.kind(change), source.advice)
            is_allowed = judged not in (Finding.LEFT, Finding.LEAK)
            scope.leaks.append(replace(leak, allowed=is_allowed, harm=source.harm(change)))
            scope.hints[name] = source.hints(change)
            if not is_restored:
                self._originals.setdefault(change.entry, change.before)
                if source.is_poisonous and self._reset.is_on:
                    scope.poison = scope.poison or name
        elif finding is not Finding.NOTHING and not is_unreported:
            _add_clue(scope, name)
        if not is_restored:
            self._excuse(change)
            self._namespaces.follow_left(change, scope.is_test)
            if finding is not Finding.NOTHING and source.is_own(self.owners):
                scope.has_left_objects = True

    def _judge(self, scope: Scope, change: Change, circumstances: Circumstances) -> Finding:
        source, entry = change.source, change.entry
        finding = source.judge(change, circumstances)
        if finding is Finding.NOTHING:
            return finding
        is_cleaning = entry in self._originals and source.is_equal(
            self._originals[entry], change.after
        )
        is_explained = source.is_symptom and not all(leak.restored for leak in scope.leaks)
        is_kept = matches_any(source.name(change), self._reset.kept)
        return Finding.CLUE if is_cleaning or is_explained or is_kept else finding

    def _is_listed(self, change: Change, finding: Finding) -> bool:
        """Whether `restore_state` names what has changed.

        A pattern that begins with `*` does not reach what a library keeps for itself.
        """
        source = change.source
        listed = self._reset.listed
        if not listed or not isinstance(source, Watched):
            return False
        if finding is not Finding.LEFT and (
            finding is Finding.NOTHING or not source.is_own(self.owners)
        ):
            listed = [pattern for pattern in listed if not pattern.startswith("*")]
        name = source.name(change)
        return matches_any(name, listed) and not matches_any(name, self._reset.kept)

    def _restore(self, change: Change, finding: Finding) -> bool:
        source = change.source
        if not self._reset.is_on:
            return False
        with suppress(Exception):
            source.put(change.key, change.before)
        source.poll()
        is_restored = source.is_equal(source.seen(change.key), change.before)
        if finding is Finding.LEAK:
            # Undoing one thing may have undone others, which then need no leak of their own.
            self._changes()
            if is_restored:
                self._undone.add(change)
        return is_restored


class without_dynamo:
    """Switches dynamo off, since it must not try to compile the runner's frames."""

    def __enter__(self) -> None:
        self._native = sys.modules.get("torch._C._dynamo.eval_frame")
        self._callback = self._native.set_eval_frame(None) if self._native else None

    def __exit__(self, *error: object) -> None:
        if self._native and self._callback is not None:
            self._native.set_eval_frame(self._callback)


def _add_clue(scope: Scope, clue: str) -> None:
    if len(scope.clues) < _MOST_CLUES:
        scope.clues[clue] = None
