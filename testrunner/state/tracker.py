"""Charges each change of state to whoever made it, and settles the account when a scope ends.

State is polled whenever control passes between a test, a wider fixture, an import and pytest
itself. A scope's account holds, for each thing that it changed, the value from before.
"""

import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from threading import get_ident
from typing import Any

from testrunner.model import Leak
from testrunner.state.changes import Change, Circumstances, Finding, Source
from testrunner.state.evidence import Evidence, Side, file_of
from testrunner.state.named import NamedSources
from testrunner.state.namespaces import Namespaces
from testrunner.state.values import merged
from testrunner.state.watched import Attributes, Watched
from testrunner.wording import matches_any

_MOST_CLUES = 20
_OUTLIVING = "child processes"
_IMPORT_ADVICE = "import it at the top of the file, so that every test sees the same modules"

_Entry = tuple[Source, Hashable]


@dataclass(eq=False)
class Scope:
    id: str
    is_test: bool = False
    account: dict[_Entry, Any] = field(default_factory=dict)
    # Values from before someone else's change. Going back to one is no leak.
    tolerated: dict[_Entry, Any] = field(default_factory=dict)
    leaks: list[Leak] = field(default_factory=list)
    clues: dict[str, None] = field(default_factory=dict)
    poison: str | None = None  # A state that is left unfit for any further test.


class Tracker:
    def __init__(
        self, evidence: Evidence, reset: bool, kept: Sequence[str], complain: Callable[[str], None]
    ) -> None:
        """`kept` are patterns of states that tests share on purpose."""
        self.evidence = evidence
        self.outermost = Scope("")
        self.sweeps_each_test = False
        self.is_quiet_between_tests = False  # No plugin could change anything there.
        self._follows_test = False
        self._reset = reset
        self._kept = kept
        self._complain = complain
        self._named = NamedSources(complain)
        self._namespaces = Namespaces(evidence)
        self._named.poll(with_drifting=True)
        self._open = [self.outermost]
        self._owner: Scope | None = None  # None while pytest, a plugin or an import is at work.
        self._is_swept = True
        self._is_busy = self._is_last = False
        self._thread = get_ident()
        # What to go back to after a leak that stayed. A test that does so has only cleaned up.
        self._originals: dict[_Entry, Any] = {}

    def open(self, scope: Scope) -> None:
        with self._working():
            if self.sweeps_each_test or not (scope.is_test or self._is_swept):
                self._sweep(self._innermost_wide)
            self._open.append(scope)
            if not (scope.is_test and self._follows_test and self.is_quiet_between_tests):
                self._poll(with_drifting=not scope.is_test)
            self._follows_test = False
            self._owner = scope if scope.is_test else None
            self._is_swept &= not scope.is_test

    def close(self, scope: Scope, is_last: bool) -> None:
        """Leaves what was found in the scope. After the last, the process ends and all with it."""
        with self._working():
            self._poll(with_drifting=not is_last)
            self._owner = None
            if self.sweeps_each_test or not scope.is_test:
                self._sweep(scope)
            self._open.remove(scope)
            self._is_last, self._follows_test = is_last, scope.is_test
            if scope.account:
                self._settle(scope)
        if is_last:
            scope.poison = None
            scope.leaks = [replace(x, restored=x.kind != _OUTLIVING) for x in scope.leaks]

    def release(self) -> None:
        """Its copies of namespaces would keep objects from being finalised at exit."""
        del self._namespaces, self._named
        for table in (
            self._open,
            self._originals,
            self.outermost.account,
            self.outermost.tolerated,
        ):
            table.clear()

    def catch_up(self, with_drifting: bool) -> None:
        """In a fork that is waiting for its turn, so that its test need not wait for this."""
        with self._working():
            self._poll(with_drifting)
            self._follows_test = True

    def glimpse(self) -> dict[str, int]:
        """Checksums of the named states, to compare with another process's."""
        found: dict[str, int] = {}
        with self._working():
            self._poll(with_drifting=False)
            found = self._named.checksums()
        return found

    @contextmanager
    def on_behalf_of(self, scope: Scope) -> Iterator[None]:
        """A fixture of this scope is being set up or torn down."""
        previous = self._hand_over(scope, scope is not self._innermost_wide, with_drifting=True)
        try:
            yield
        finally:
            self._hand_over(previous, scope is not self._innermost_wide, with_drifting=True)

    @contextmanager
    def importing(self, name: str, importer: str) -> Iterator[None]:
        if self._is_busy:
            yield
            return
        previous = self._hand_over(None, sweep=True, with_drifting=False)
        yield
        self._hand_over(previous, sweep=True, with_drifting=False)
        if previous and name in sys.modules:
            side_of = self.evidence.side_of
            state = f"import {name}"
            is_extra = side_of(importer) is Side.TESTS and side_of(file_of(sys.modules[name]))
            if is_extra and previous.is_test and not matches_any(state, self._kept):
                leak = Leak(
                    state, "not imported", "imported", False, "extra import", _IMPORT_ADVICE
                )
                previous.leaks.append(leak)
            else:
                _note(previous, state)

    @property
    def _innermost_wide(self) -> Scope:
        return next(scope for scope in reversed(self._open) if not scope.is_test)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """dynamo must not try to compile these frames."""
        native = sys.modules.get("torch._C._dynamo.eval_frame")
        callback = native.set_eval_frame(None) if native else None
        self._is_busy = True
        try:
            with self._harmless():
                yield
        finally:
            self._is_busy = False
            if native and callback is not None:
                native.set_eval_frame(callback)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        """No fault of ours may fail a test, nor go unseen."""
        try:
            yield
        except Exception as error:
            self._complain(f"a leak may have been missed: checking state raised {error!r:.200}")

    def _hand_over(self, owner: Scope | None, sweep: bool, with_drifting: bool) -> Scope | None:
        previous = self._owner
        with self._working():
            self._poll(with_drifting)
            if sweep:
                # A change that was seen this late could be from any test of the class.
                self._sweep(self._innermost_wide if previous and previous.is_test else previous)
                self._is_swept = False
        self._owner = owner
        return previous

    def _poll(self, with_drifting: bool) -> None:
        changes = self._namespaces.poll_near()
        # Much of torch's state is for one thread, so another would read other values.
        if get_ident() == self._thread:
            changes += self._named.poll(with_drifting)
        self._charge(changes, self._owner)

    def _sweep(self, owner: Scope | None) -> None:
        self._charge(self._namespaces.poll_wide(), owner)
        self._is_swept = True

    def _charge(self, changes: list[Change], owner: Scope | None) -> None:
        for change in changes:
            entry = (change.source, change.key)
            if owner is None:
                self._excuse(change)
                continue
            owner.account.setdefault(entry, change.before)
            if not owner.is_test and owner in self._open:
                for inner in self._open[self._open.index(owner) + 1 :]:
                    inner.account.pop(entry, None)
                    inner.tolerated.pop(entry, None)
        if changes and not (owner and owner.is_test):
            self._namespaces.follow(changes)

    def _excuse(self, change: Change) -> None:
        """No open scope answers for this change, and none may undo it."""
        entry = (change.source, change.key)
        for scope in self._open:
            if entry in scope.account:
                scope.account[entry] = merged(scope.account[entry], change.before, change.after)
            else:
                scope.tolerated.setdefault(entry, change.before)

    def _settle(self, scope: Scope) -> None:
        entries = sorted(scope.account, key=lambda entry: entry[0].rank)
        changes = list(filter(None, (self._outstanding(scope, entry) for entry in entries)))
        circumstances = Circumstances(self.evidence, scope.is_test, changes)
        for entry in entries:
            with self._harmless():
                if change := self._outstanding(scope, entry):
                    self._resolve(scope, change, circumstances)

    def _outstanding(self, scope: Scope, entry: _Entry) -> Change | None:
        source, key = entry
        before, now = scope.account[entry], source.seen(key)
        is_equal = source.is_equal
        if is_equal(before, now) or (
            entry in scope.tolerated and is_equal(scope.tolerated[entry], now)
        ):
            return None
        return Change(source, key, before, now)

    def _resolve(self, scope: Scope, change: Change, circumstances: Circumstances) -> None:
        source, entry = change.source, (change.source, change.key)
        finding, name = source.judge(change, circumstances), source.name(change)
        is_cleaning = entry in self._originals and source.is_equal(
            self._originals[entry], change.after
        )
        is_explained = source.is_symptom and not all(leak.restored for leak in scope.leaks)
        if finding is not Finding.NOTHING and (
            is_cleaning or is_explained or matches_any(name, self._kept)
        ):
            finding = Finding.CLUE
        if finding is Finding.LEAK:
            source.settle()
            source.poll()
            if self._outstanding(scope, entry) is None:
                return
            before, after = source.show(change)
        is_restored = finding in (Finding.LEAK, Finding.ORDINARY) and self._restore(change, finding)
        if not is_restored:
            self._excuse(change)
        if finding is Finding.LEAK:
            scope.leaks.append(
                Leak(name, before, after, is_restored, source.kind(change), source.advice)
            )
            if isinstance(source, Watched):
                self._namespaces.keep_near(source)
            if not is_restored:
                self._originals.setdefault(entry, change.before)
                if source.is_poisonous and self._reset:
                    scope.poison = scope.poison or name
        elif finding is not Finding.NOTHING:
            _note(scope, name)
        if not is_restored and isinstance(source, Attributes):
            self._namespaces.follow([change])

    def _restore(self, change: Change, finding: Finding) -> bool:
        if not self._reset or (self._is_last and finding is Finding.ORDINARY):
            return False
        with suppress(Exception):
            change.source.restore(change)
        change.source.poll()
        if finding is Finding.LEAK:
            # Undoing one thing may have undone others, which then need no leak of their own.
            self._named.poll(with_drifting=False)
            self._namespaces.poll_near()
        return change.source.is_equal(change.source.seen(change.key), change.before)


def _note(scope: Scope, clue: str) -> None:
    if len(scope.clues) < _MOST_CLUES:
        scope.clues[clue] = None
