"""Gives each import, wider fixture and test random numbers of its own, unless the suite seeds."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from io import FileIO
from json import JSONDecoder
from types import FunctionType, ModuleType
from typing import Any
from zlib import crc32

import pytest

from testrunner.model.results import DREW
from testrunner.protocol.from_worker import Leaked
from testrunner.protocol.to_worker import Assignment
from testrunner.support.codec import to_json
from testrunner.support.seeds import collection_seed
from testrunner.support.wording import matches_any
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.process.import_hooks import after_import
from testrunner.worker.reset.generators import BY_MODULE, Generator
from testrunner.worker.selection.identity import id_of

_decode = JSONDecoder().decode


class SeedingPlugin:
    def __init__(self, current: Current, hidden: Mapping[str, ModuleType]) -> None:
        """`hidden` are the preloaded modules, whose generators every fork finds in one state."""
        self.relay: str | None = None  # Isolated children pass generators' states on in this file.
        self._current = current
        self._number = collection_seed(current.start.seed)
        self._shared: int | None = None  # The seed of the generators that are not seeded by test.
        self._generators: list[Generator] = []
        # The generators that the suite has seeded, which are then left alone. Each is mapped to the
        # node for which that holds, or to None if it always does.
        self._claims: dict[Generator, Any] = {}
        for name, kind in BY_MODULE.items():
            if name in hidden:
                self._add(kind, hidden[name])
            else:
                after_import(name, partial(self._add, kind))

    @property
    def _assignment(self) -> Assignment:
        return self._current.assignment

    @property
    def claimed(self) -> list[Generator]:
        return list(self._claims)

    def release(self, generator: Generator) -> None:
        """Seed this generator for each test again, as if the suite had not seeded it."""
        self._claims.pop(generator, None)
        self._seed(generator)

    def file_wide_states(self) -> list[Any]:
        """Return the states of the generators that the suite has seeded for the whole file."""
        return [g.state() for g, node in self._claims.items() if not isinstance(node, pytest.Class)]

    def states(self) -> dict[str, Any]:
        """Return the states of the generators that the suite has seeded, for another process."""
        return {generator.name: generator.state() for generator in self._claims}

    def put_states(self, states: Mapping[str, Any]) -> None:
        for generator in self._claims:
            if generator.name in states:
                generator.put(states[generator.name])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package):
            self._claim_for(collector.session, self._unclaimed())
            label = id_of(collector, self._assignment.unit)
            self._begin(label, collection_seed(self._assignment.seed), self._unclaimed())
        yield

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._claim_for(session, self._unclaimed())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if self._claims:
            chain = item.listchain()
            self._claims = {g: node for g, node in self._claims.items() if node in (None, *chain)}
            self._load_relayed_states()
        label = id_of(item, self._assignment.unit)
        self._begin(label, self._assignment.seed, self._unclaimed(), _name_of_code(item))
        before = {g: g.state() for g in self._claims} if self._assignment.probe else {}
        probe = self._assignment.probe
        own = {}
        if probe and id_of(item, self._assignment.unit) == probe.victim:
            own = {g: g.state() for g in self._unclaimed()}
        yield
        if not self._assignment.separation.reset:
            self._claim_for(item.session, self._unclaimed())
        if self._assignment.probe:
            moved = tuple(g.name for g in self._claims if g.state() != before.get(g))
            if any(g.state() != s and not g.was_reseeded() for g, s in own.items()):
                moved += (DREW,)
            self._current.channel.send(Leaked((), moved, by_test=True))
        if self.relay and self._claims:
            with FileIO(self.relay, "w") as file:
                file.write(to_json(self.states()).encode())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        """Which test comes first must matter neither to the fixture's numbers nor to the test's."""
        if isinstance(request.node, pytest.Item):
            yield
            return
        known = set(self._generators)
        numbers = (self._number, self._shared)
        saved = {g: (g.seeded_with, g.state()) for g in self._unclaimed() if not g.was_reseeded()}
        names = (request.node.nodeid, fixturedef.baseid, fixturedef.argname, request.param_index)
        self._begin(":".join(map(str, names)), self._assignment.seed, list(saved))
        yield
        self._number, self._shared = numbers
        ours = [g for g in self._unclaimed() if g in saved or g not in known]
        self._claim_for(request.node, ours)
        for generator in ours:
            if generator in self._claims:
                continue
            if generator in saved:
                generator.seeded_with, state = saved[generator]
                generator.put(state)
            else:
                self._seed(generator)

    def _add(self, kind: Any, module: ModuleType) -> None:
        # A suite may put a stub of its own in the module's place.
        with suppress(AttributeError):
            for generator in kind(module, self._assignment.job.device_type):
                self._seed(generator)
                self._generators.append(generator)
                if matches_any(generator.name, self._assignment.separation.kept_state):
                    self._claims[generator] = None

    def _unclaimed(self) -> list[Generator]:
        return [generator for generator in self._generators if generator not in self._claims]

    def _claim_for(self, node: Any, generators: list[Generator]) -> None:
        self._claims.update((g, node) for g in generators if g.was_reseeded())

    def _begin(self, label: str, seed: int, generators: list[Generator], name: str = "") -> None:
        """Seed the generators from `label`.

        The shared seed leaves out `name`, that of the test's code. The rest of the id still tells
        apart the runs of that code.
        """
        labels = (label, label.replace(f"::{name}", "::"))
        encoded = (f"{seed}:{each}".encode(errors="backslashreplace") for each in labels)
        self._number, self._shared = map(crc32, encoded)
        for generator in generators:
            self._seed(generator)

    def _seed(self, generator: Generator) -> None:
        # NumPy's and torch's would draw the same bits from the same number.
        number = self._number if generator.is_by_test or self._shared is None else self._shared
        generator.seeded_with = crc32(generator.name.encode(), number)
        generator.seed(generator.seeded_with)

    def _load_relayed_states(self) -> None:
        if self.relay:
            with suppress(FileNotFoundError), FileIO(self.relay) as file:
                self.put_states(_decode(file.readall().decode()))


def _name_of_code(item: Any) -> str:
    owner = getattr(item, "cls", None) or getattr(item, "module", None)
    function = getattr(owner, getattr(item, "originalname", ""), None)
    return function.__code__.co_name if isinstance(function, FunctionType) else ""
