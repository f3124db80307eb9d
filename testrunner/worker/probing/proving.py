"""Names what a probe's culprits change, and puts some of it back before the victim runs."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import pytest

from testrunner.ids import TestId
from testrunner.metadata import Isolation
from testrunner.model.results import Outcome, Result
from testrunner.model.verdicts import StateChange, Tier
from testrunner.protocol.from_worker import ChangesObserved, Checkpoint
from testrunner.protocol.to_worker import Assignment, Probe, Proof
from testrunner.protocol.undo import SQLITE_COMPANIONS
from testrunner.state.owners import Owners
from testrunner.state.tracker import without_dynamo
from testrunner.state.witness import Candidate, Witness, in_words
from testrunner.support.disk.originals import Originals, Saved, put_back
from testrunner.support.fewest import Group, fewest
from testrunner.worker.current import Wrapper
from testrunner.worker.probing.file_access import FileAccess, Use
from testrunner.worker.probing.lines import Lines
from testrunner.worker.probing.trials import ProbePlugin
from testrunner.worker.process import fork_safety
from testrunner.worker.process.channel import Channel
from testrunner.worker.reset.advice import undo_line
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.streams import SeedingPlugin
from testrunner.worker.selection.identity import id_of

_MOST_TOLD = 60
_ATTEMPTS = 40
_FILE_ADVICE = "write it under tmp_path, or remove it when the test ends"
_SEED_ADVICE = "have each test seed what it draws from"


@dataclass(eq=False)
class ProofPlugin:
    _assignment: Assignment
    _probe: Probe
    _proof: Proof
    _channel: Channel
    _state: StatePlugin
    _streams: SeedingPlugin
    _access: FileAccess
    _isolation_of: Callable[[pytest.Item], Isolation]
    _probing: ProbePlugin

    def __post_init__(self) -> None:
        self._witness: Witness | None = None
        self._watching = ExitStack()
        self._roots: dict[str, Any] = {}
        self._found: dict[str, list[Candidate]] | None = None
        self._imports = list(self._proof.imports)
        self._changes: tuple[StateChange, ...] = ()
        self._has_begun_victim = False
        self._last_culprit: pytest.Item | None = None
        self._originals = Originals(os.path.join(self._assignment.workplace.path, "originals"))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        file = id_of(collector, self._assignment.unit)
        is_culprit = file in self._imports
        if is_culprit:
            assignment = self._assignment
            files = (os.path.join(assignment.rootdir, file) for file in assignment.unit.imports)
            self._begin(Owners(assignment.rootdir, files))
        yield
        if is_culprit:
            self._imports.remove(file)
            if not self._imports and len(self._assignment.unit.tests or ()) == 1:
                # Restore at once, since the victim's own import may read the state.
                self._restore(self._only(self._end()))

    @property
    def _victim(self) -> Any:
        return self._probing.last

    def _shared_values(self) -> dict[str, Any]:
        """Return the values of the victim's parameters, and of the fixtures set up by now."""
        parameters = getattr(getattr(self._victim, "callspec", None), "params", {})
        values = {f"<parameter {name}>": value for name, value in parameters.items()}
        for fixture in self._state.wide_fixtures:
            if fixture.cached_result:
                values[f"<fixture {fixture.argname}>"] = fixture.cached_result[0]
        return values

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        """A set-up that the victim shares is not the culprits' doing."""
        name = fixturedef.argname
        is_wide = not isinstance(request.node, pytest.Item)
        is_shared = is_wide and request.node in self._victim.listchain()
        if not (is_shared and name in getattr(self._victim, "fixturenames", ())):
            self._begin(self._state.tracker.owners)
        outcome = yield
        if is_wide and not outcome.excinfo and self._witness and self._found is None:
            root = {f"<fixture {name}>": outcome.get_result()}
            self._roots.update(root)
            self._witness.add(root)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self) -> Wrapper:
        self._begin(self._state.tracker.owners)
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if item is not self._victim or not self._witness or self._has_begun_victim:
            self._last_culprit = item
            yield
            return
        self._has_begun_victim = True
        proved = None
        if self._found is None:
            found = self._end()
            proved = None if self._proof.only else self._search(item, found)
            self._restore(self._only(found))
        self._tell(proved)
        with self._finding_uses():
            yield

    def _begin(self, owners: Owners) -> None:
        if self._witness:
            return
        self._roots.update(self._shared_values())
        self._lines = Lines(owners, self._assignment.rootdir)
        self._claimed = {generator: generator.state() for generator in self._streams.claimed}
        self._watching.enter_context(self._access.listening(self._keep))
        with self._access.unseen(), without_dynamo():
            self._witness = Witness(owners, self._roots, self._proof.only, self._files(owners))
            os.makedirs(self._originals.directory, exist_ok=True)
        self._watching.enter_context(self._witness.watching_imports())
        if self._proof.finds_lines:
            finding = self._lines.finding_changes(lambda: [x.name for x in self._candidates()])
            self._watching.enter_context(finding)

    def _files(self, owners: Owners) -> set[str]:
        """Return the files of the culprits and of the victim, and the conftests."""
        assignment = self._assignment
        of_tests = (TestId.parse(test).file for test in assignment.unit.tests or ())
        own = {os.path.join(assignment.rootdir, file) for file in (*of_tests, *self._proof.imports)}
        return own | {file for file in owners.test_files if os.path.basename(file) == "conftest.py"}

    def _end(self) -> dict[str, list[Candidate]]:
        """Stop watching, and group the candidates by name.

        One name may stand both for what an attribute is bound to, and for what that holds.
        """
        self._watching.close()
        self._found = {}
        for candidate in sorted(self._candidates(), key=lambda x: (x.tier, _rank(x))):
            self._found.setdefault(candidate.name, []).append(candidate)
        return self._found

    def _candidates(self) -> list[Candidate]:
        assert self._witness
        with self._access.unseen(), without_dynamo():
            others = (*self._generators(), *map(self._of_a_file, self._originals.changed()))
            only = self._proof.only
            return [*self._witness.candidates(), *(x for x in others if x.name in only or not only)]

    def _generators(self) -> Iterator[Candidate]:
        for generator in self._streams.claimed:
            if generator not in self._claimed:
                sides = in_words("each test's own", "seeded for later tests")
                release = partial(self._streams.release, generator)
                yield Candidate(
                    generator.name, Tier.NAMED, sides, _SEED_ADVICE, release, is_generator=True
                )
            elif generator.state() != self._claimed[generator]:
                restore = partial(generator.put, self._claimed[generator])
                sides = in_words("as seeded", "moved on")
                yield Candidate(
                    generator.name, Tier.NAMED, sides, _SEED_ADVICE, restore, is_generator=True
                )

    def _of_a_file(self, saved: Saved) -> Candidate:
        original = saved.original

        def sides() -> tuple[str, str]:
            after = "changed" if original.mode else "there"
            return (
                "there" if original.mode else "(absent)",
                after if os.path.lexists(original.path) else "(absent)",
            )

        def restore() -> None:
            inside = os.path.join(original.path, "")
            paths = [original.path, *(original.path + ending for ending in SQLITE_COMPANIONS)]
            changed = [
                x for x in self._originals.changed() if x.path in paths or x.path.startswith(inside)
            ]
            if kept := self._assignment.tracing.kept:
                put_back(changed, kept)

        name = self._access.name_of(original.path)
        return Candidate(name, Tier.FILE, sides, _FILE_ADVICE, restore)

    def _keep(self, path: str, use: Use) -> None:
        if use is not Use.READ:
            self._originals.keep(path)

    def _only(self, found: dict[str, list[Candidate]]) -> Group:
        return tuple(found) if self._proof.only else ()

    def _restore(self, names: Group) -> None:
        """Restore tier by tier, since a named state's cause comes before its effects."""
        found = self._found or {}
        wanted = set(names)
        self._changes = self._described(names) if self._proof.only else ()
        for candidate in (x for name in found if name in wanted for x in found[name]):
            with suppress(Exception), without_dynamo():
                if candidate.restore:
                    candidate.restore()

    def _search(self, victim: pytest.Item, found: dict[str, list[Candidate]]) -> Group | None:
        """Find the fewest states whose restoring makes the victim end as it does alone.

        The trials run in forks. Return None where those are unsafe, or are unlike this process.
        """
        proof = self._proof

        def ends_as_alone(names: Group) -> bool:
            result = self._probing.in_fork([victim], partial(self._restore, names))
            self._channel.send(Checkpoint(Result(self._probe.victim, Outcome.NOT_RUN)))
            return bool(result and result.signature == proof.signature)

        def works(names: Group) -> bool:
            return all(ends_as_alone(names) for _ in range(proof.repeats))

        is_shared = self._isolation_of(victim) is Isolation.FILE
        if (
            not is_shared
            or self._assignment.separation.why_not_fork
            or fork_safety.obstacle_in_worker()
        ):
            return None
        if works(()):
            return None
        # Files are left out, since a fork shares them with this process.
        usable = (x[0] for x in found.values() if x[-1].restore and x[0].tier is not Tier.FILE)
        tiers = [tuple(x.name for x in tier) for _, tier in groupby(usable, lambda x: x.tier)]
        return fewest(tiers, works, _ATTEMPTS) or ()

    def _tell(self, proved: Group | None) -> None:
        found = self._found or {}
        by_tier = (list(tier) for _, tier in groupby(found, lambda name: found[name][0].tier))
        names = [*(proved or ()), *(name for tier in by_tier for name in tier[:_MOST_TOLD])]
        if not self._proof.only:
            self._changes = self._described(tuple(dict.fromkeys(names)))
        self._channel.send(ChangesObserved(self._changes, proved))

    def _described(self, names: Group) -> tuple[StateChange, ...]:
        described = []
        for name in names:
            first = (self._found or {})[name][0]
            sides = ("", "")
            with suppress(Exception):
                sides = first.show()
            at, call = self._lines.changes.get(name, ("", ""))
            advice = first.advice
            if first.undo and self._last_culprit:
                advice = f"before the change, add: {undo_line(first.undo, self._last_culprit)}"
            change = StateChange(name, *sides, advice, at, "" if call == at else call)
            change = replace(change, is_patch=first.is_patch, is_generator=first.is_generator)
            described.append(replace(change, tier=first.tier, can_restore=bool(first.restore)))
        return tuple(described)

    @contextmanager
    def _finding_uses(self) -> Iterator[None]:
        if not self._proof.finds_lines:
            yield
            return

        def opened(path: str, use: Use) -> None:
            self._lines.note_use(self._access.name_of(path), sys._getframe())

        with self._lines.finding_uses(self._proof.only), self._access.listening(opened):
            yield
        changes = (replace(x, used_at=self._lines.uses.get(x.name, "")) for x in self._changes)
        self._channel.send(ChangesObserved(tuple(changes), None))


def _rank(candidate: Candidate) -> int:
    """Order a tier. The registry has an order of its own; elsewhere a short path is better."""
    if candidate.tier is Tier.FILE:
        return -len(candidate.name)  # A file comes before its directory.
    return 0 if candidate.tier is Tier.NAMED else candidate.name.count(".")
