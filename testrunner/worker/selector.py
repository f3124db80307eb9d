"""Cuts the collected tests down to the unit's, and reports them."""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from testrunner.errors import MetadataError
from testrunner.events import Notice, UnitLeft, UnitSelected
from testrunner.metadata import Isolation
from testrunner.model import ALL_DEVICES, WHOLE, Choice, Grounds, without_parameters
from testrunner.protocol.from_worker import Collected, Lacking, Needs, Problem, Rejected
from testrunner.protocol.to_worker import Assignment
from testrunner.selection import Decision, LeftOut, Traits, decide
from testrunner.support.secrets import Secrets
from testrunner.support.wording import counted, suggestion
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.grounds import GroundsPlugin
from testrunner.worker.groups import slots_of
from testrunner.worker.identity import agree_with_first, id_of, number_namesakes, repetition
from testrunner.worker.listed import Listed
from testrunner.worker.options import Wrapper
from testrunner.worker.traits import TraitReader

_BATCH = 2000  # Ids per message, which bounds what the controller holds at once.
_UNSTABLE = (
    "its tests have other ids each time that it is collected, so its slices do not add up; "
    "give them fixed names, or list the file in keep_whole"
)


@dataclass(eq=False)
class SelectorPlugin:
    _assignment: Assignment
    _channel: Channel
    _paths: list[Path]
    _settle: Callable[[], object]

    def __post_init__(self) -> None:
        self._unit = self._assignment.unit
        self._reader = TraitReader(self._assignment.slow_tests, self._assignment.conventions)
        self._listed = Listed(self._assignment)
        self._entries: tuple[str, ...] = ()
        self._names: Counter[str] = Counter()
        self._grounds = GroundsPlugin(self._assignment)
        self._used = Grounds()
        self._devices_wanted = 0
        self._everything: list[pytest.Item] = []
        self._left_out: Counter[LeftOut] = Counter()
        self._choices: Counter[tuple[str, Decision]] = Counter()
        self._deferred: dict[Needs, list[pytest.Item]] = {}
        self._devices: dict[pytest.Item, int] = {}  # For those that need more than one.
        self._modest: set[pytest.Item] = set()  # Those that are known to need just one.
        self._lacking: dict[pytest.Item, int] = {}  # And for those that need more than there are.
        self._elsewhere: list[str] = []
        self._whole = True
        self._is_taken_as_named = False
        self._isolation: dict[pytest.Item, Isolation] = {}

    def reassign(self, assignment: Assignment) -> None:
        """In a fork of the collected file."""
        self._assignment, self._unit = assignment, assignment.unit

    def isolation_of(self, item: pytest.Item) -> Isolation:
        if not self._assignment.isolates and not self._unit.launch.isolates:
            return Isolation.FILE
        usual, owner = self._unit.isolation, getattr(item.parent, "name", "")
        usual = Isolation.FILE if usual is Isolation.NONE else usual
        if usual is Isolation.TEST and owner in self._unit.launch.shared_classes:
            usual = Isolation.CLASS
        return self._isolation.get(item, usual)

    def traits_of(self, item: pytest.Item) -> Traits:
        return self._reader.traits(item)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self._grounds)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        """What is wrong with a file that is only imported is for its own worker to say."""
        probe = self._assignment.probe
        if (
            probe
            and isinstance(collector, pytest.Module)
            and collector.nodeid in probe.only_imports
        ):
            vars(collector)["collect"] = lambda: [collector.obj][:0]
        if isinstance(collector, pytest.Module) and (
            reason := self._listed.why_not_import(id_of(collector, self._unit))
        ):
            vars(collector)["collect"] = partial(pytest.skip, reason, allow_module_level=True)
        outcome = yield
        if not outcome.excinfo and self._is_only_imported(collector):
            report = outcome.get_result()
            report.outcome, report.longrepr = "passed", None

    def _is_only_imported(self, node: pytest.Item | pytest.Collector) -> bool:
        if not self._unit.imports or self._unit.takes_imports:
            return False
        return node.path not in self._own_paths

    @cached_property
    def _own_paths(self) -> set[Path]:
        own = self._paths[self._unit.imports.index(self._unit.file)]
        return {own, *own.parents}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Wrapper:
        """pytest 8 and later would build a node for all that lies beside the way to the file."""
        with ExitStack() as patches:
            for place in internals.SCANNERS:
                patches.enter_context(
                    internals.patched(*place, lambda real: partial(self._on_the_way, real))
                )
            yield

    def _on_the_way(self, scandir: Any, directory: Path, *args: Any, **kwargs: Any) -> Any:
        entries = scandir(directory, *args, **kwargs)
        below = (path for path in self._paths if Path(directory) in path.parents)
        names = {path.relative_to(directory).parts[0] for path in below}
        return [entry for entry in entries if entry.name in names] or entries

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Wrapper:
        """pytest and some plugins take more from a file that is named, as every unit's file is."""
        session, named = parent.session, getattr(parent.session, internals.NAMED_PATHS)
        by_user = self._assignment.named
        is_meant = file_path.suffix == ".py" if by_user is None else str(file_path) in by_user
        if is_meant or file_path not in named or self._is_taken_as_named:
            yield
            return
        with internals.patched(session, internals.NAMED_PATHS, lambda _: frozenset()):
            outcome = yield
        if not outcome.excinfo and not outcome.get_result():
            self._is_taken_as_named = True
            collect = session.gethookproxy(file_path).pytest_collect_file
            outcome.force_result(collect(file_path=file_path, parent=parent))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._whole = self._whole and report.passed

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Wrapper:
        if items:
            self._settle()
        if any(path.name == "__init__.py" for path in self._paths):
            # pytest 7 takes that name for the package's first file.
            items[:] = [item for item in items if item.path in self._paths]
        self._name(items)
        everything = list(items)
        if self._unit.select:
            others = [item for item in items if self._is_only_imported(item)]
            items[:] = [*self._named([i for i in items if not self._is_only_imported(i)]), *others]
        collected = list(items)
        outcome = yield
        if outcome.excinfo:
            return
        # After the other plugins, so that the markers they add count.
        number_namesakes(items, self._unit, self._names)
        remaining = set(items)
        deselected = [item for item in collected if item not in remaining]
        for item in deselected:
            self._note(item, Decision(LeftOut.DESELECTED.value, LeftOut.DESELECTED))
        chosen = self._in_job(items)
        slow = self._left_out[LeftOut.FREQUENCY]
        self._used = self._grounds.grounds(config, len(deselected), slow, self._devices_wanted)
        if dropped := remaining.difference(chosen):
            config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = chosen
        for kind in sorted(self._reader.unknown_kinds):
            text = f"hw_classification {kind} is new to the runner, so its tests are unclassified"
            self._channel.send(Notice(text))
        self._listed.mark_skips(chosen)
        self._entries = self._listed.entries_for(set(everything).difference(chosen))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        """A test finds all of its file in the session, however little of it this worker runs."""
        session, running = item.session, item.session.items
        if running is self._everything:
            yield
            return
        session.items, session.testscollected = self._everything, len(self._everything)
        yield
        session.items, session.testscollected = running, len(running)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        self._everything = session.items
        session.items = self._own(session.items)
        session.testscollected = len(session.items)
        if not self._assignment.is_joining:
            self._announce(session.items)
            self._announce_lacking()
        choices = tuple(
            Choice(scope, decision.left_out is None, decision.reason, count)
            for (scope, decision), count in self._choices.items()
        )
        selected = UnitSelected(0, dict(self._left_out), choices, self._used, listed=self._entries)
        self._channel.send(selected)
        yield

    def _announce(self, own: list[pytest.Item]) -> None:
        for deferred, items in ((None, own), *self._deferred.items()):
            for start in range(0, len(items), _BATCH):
                batch = items[start : start + _BATCH]
                ids = tuple(id_of(item, self._unit) for item in batch)
                are_ordered = not self._paths and any(i.get_closest_marker("order") for i in batch)
                self._channel.send(Collected(ids, deferred, are_ordered))
        for start in range(0, len(self._elsewhere), _BATCH):
            self._channel.send(UnitLeft(0, tuple(self._elsewhere[start : start + _BATCH])))

    def _announce_lacking(self) -> None:
        unit, by_need = self._unit, defaultdict[int, list[str]](list)
        own, avoided = None if unit.tests is None else set(unit.tests), set(unit.avoided)
        for item, needed in self._lacking.items():
            test_id = id_of(item, unit)
            is_own = not self._is_only_imported(item) if own is None else test_id in own
            if is_own and unit.part.takes(test_id) and test_id not in avoided:
                by_need[needed].append(test_id)
        for needed, tests in by_need.items():
            self._channel.send(Lacking(tuple(tests), needed))

    def _name(self, items: list[pytest.Item]) -> None:
        number_namesakes(items, self._unit, self._names)
        by_file: dict[str, list[pytest.Item]] = {}
        for item in (item for item in items if not self._is_only_imported(item)):
            by_file.setdefault(id_of(item, self._unit).partition("::")[0], []).append(item)
        for file, own in by_file.items():
            record = self._assignment.workplace.first_collection(file, self._unit.launch.variant)
            if not agree_with_first(own, record) and self._unit.part.slice[1] > 1:
                self._channel.send(Problem(_UNSTABLE))

    def _own(self, items: list[pytest.Item]) -> list[pytest.Item]:
        if self._unit.tests is None:
            items = [item for item in items if not self._is_only_imported(item)]
        if avoided := set(self._unit.avoided):
            items = [item for item in items if id_of(item, self._unit) not in avoided]
        if self._unit.part != WHOLE:
            items = self._in_part(items)
        if self._unit.tests is not None:
            items = self._exactly(items, self._unit.tests)
        if self._assignment.defer_serial or self._assignment.defer_groups or self._devices:
            items = self._fit_for_this_worker(items)
        if self._needs_no_other_device(items):
            self._deferred[Needs(False, 1, None, is_narrow=True)], items = items, []
        return self._everything if items == self._everything else items

    def _fit_for_this_worker(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen, rules = [], self._assignment
        serial = {item for item in items if item.get_closest_marker("serial")}
        # pytest keeps the file's order.
        if serial and not rules.conventions.divides_files:
            files = {item.path for item in serial}
            serial = {item for item in items if item.path in files}
        slots = slots_of(items, rules) if rules.defer_groups else {}
        for item in items:
            needs = Needs(item in serial, self._devices.get(item, 1), slots.get(item))
            is_unfit = (needs.is_serial and rules.defer_serial) or 0 < rules.leased < needs.devices
            if is_unfit or needs.slot not in (None, rules.slot):
                self._deferred.setdefault(needs, []).append(item)
            else:
                chosen.append(item)
        return chosen

    def _needs_no_other_device(self, items: list[pytest.Item]) -> bool:
        """Then they go to a worker that cannot touch what others have leased."""
        rules = self._assignment
        may_hand_on = rules.sees_others and rules.leased and not rules.is_joining
        return bool(may_hand_on and items) and self._modest.issuperset(items)

    def _named(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """The tests that the user's ids name, in the order given, as pytest has it."""
        names = [(id_of(item, self._unit).partition("::")[2], item) for item in items]
        chosen: dict[pytest.Item, None] = {}
        for wanted in map(Secrets(os.environ).mask_in_name, self._unit.select):
            inside = (f"{wanted}::", f"{wanted}[")
            matches = [item for name, item in names if name == wanted or name.startswith(inside)]
            # With variants, another pass over the file may have it.
            if not matches and self._whole and not self._unit.launch.variant:
                depth = wanted.count("::") + 1
                known = {"::".join(name.split("::")[:depth]) for name, _ in names}
                text = f"no test matches {self._unit.file}::{wanted}{suggestion(wanted, known)}"
                self._channel.send(Rejected(text))
                return []
            chosen.update(dict.fromkeys(matches))
        return list(chosen)

    def _in_job(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen = []
        errors: dict[str, None] = {}
        for item in items:
            try:
                traits = self._reader.traits(item)
            except MetadataError as error:
                errors.update({} if self._is_only_imported(item) else {str(error): None})
                continue
            decision = decide(self._assignment.job, traits)
            if self._listed.leaves_out(item):
                decision = Decision(LeftOut.UNLISTED.value, decision.left_out or LeftOut.UNLISTED)
            needed = self._devices_lacking(traits, decision)
            if needed and self._assignment.has_peers:
                self._lacking[item] = needed
                continue
            self._note(item, decision)
            if needed:
                self._devices_wanted = min(self._devices_wanted or needed, needed)
            if traits.isolation:
                self._isolation[item] = traits.isolation
            if (devices := traits.devices_to_lease(self._assignment.leasable)) > 1:
                self._devices[item] = devices
            elif traits.needs_just_one:
                self._modest.add(item)
            if decision.left_out is None:
                chosen.append(item)
        for text in errors:
            self._channel.send(Problem(text))
        return chosen

    def _devices_lacking(self, traits: Traits, decision: Decision) -> int:
        """How many it needs, if it is left out for that alone."""
        if decision.left_out not in (LeftOut.HARDWARE, LeftOut.NARROWED):
            return 0
        with_all = decide(replace(self._assignment.job, device_count=ALL_DEVICES), traits)
        return 0 if with_all.left_out else max(traits.min_devices or 0, 2)

    def _in_part(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen = []
        for item in items:
            if self._unit.part.takes(test_id := id_of(item, self._unit)):
                chosen.append(item)
            elif self._unit.tests is None:
                self._elsewhere.append(test_id)
        return chosen

    def _exactly(self, items: list[pytest.Item], ids: Sequence[str]) -> list[pytest.Item]:
        by_id: defaultdict[str, deque[pytest.Item]] = defaultdict(deque)
        for item in items:
            by_id[id_of(item, self._unit)].append(item)
        if self._assignment.requires_all and (missing := [i for i in ids if not by_id[i]]):
            listed = "\n".join(missing)
            self._channel.send(Problem(f"it lacks {counted(len(missing), 'test')} here:\n{listed}"))
        for test_id, wanted in Counter(ids).items():
            while 0 < len(found := by_id[test_id]) < wanted:
                found.append(repetition(found[0]))
        return [by_id[test_id].popleft() for test_id in ids if by_id[test_id]]

    def _note(self, item: pytest.Item, decision: Decision) -> None:
        if self._is_only_imported(item):
            return
        if decision.left_out and self._unit.part.takes(id_of(item, self._unit)):
            self._left_out[decision.left_out] += 1
        if self._assignment.explain:
            scope = without_parameters(id_of(item, self._unit))
            if getattr(item, "cls", None) and not self._reader.differs_from_class(item):
                scope = scope.rpartition("::")[0]
            self._choices[scope, decision] += 1
