"""Cuts the collected tests down to the job's, and remembers for each file how that went."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from testrunner.errors import MetadataError
from testrunner.events import Notice
from testrunner.ids import TestId
from testrunner.metadata import Isolation
from testrunner.model import ALL_DEVICES
from testrunner.protocol.from_worker import FileSkipped, Problem, Rejected
from testrunner.selection import Decision, LeftOut, Traits, decide
from testrunner.support.secrets import Secrets
from testrunner.support.wording import suggestion
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.running.combining import failure_text, skip_reason
from testrunner.worker.selection.grounds import GroundsPlugin
from testrunner.worker.selection.identity import file_of_test, id_of, number_namesakes
from testrunner.worker.selection.listed import Listed
from testrunner.worker.selection.traits import TraitReader

_DESELECTED = Decision(LeftOut.DESELECTED.value, LeftOut.DESELECTED)


@dataclass
class CollectedFile:
    everything: list[pytest.Item] = field(default_factory=list)  # Before any selection.
    items: list[pytest.Item] = field(default_factory=list)  # Those in `session.items`.
    decisions: list[tuple[pytest.Item, Decision]] = field(default_factory=list)
    lacking: dict[pytest.Item, int] = field(default_factory=dict)  # The devices that these need.
    devices_wanted: int = 0  # If a test was left out for lack of devices, the fewest one needs.
    troubles: list[Problem | FileSkipped | Rejected] = field(default_factory=list)


class SelectorPlugin:
    def __init__(self, current: Current) -> None:
        self._rules, self._unit = current.start, current.start.unit
        self._current = current
        self.reader = TraitReader(self._rules.selection.slow_tests, self._rules.conventions)
        self.listed = Listed(self._rules)
        self.grounds = GroundsPlugin(self._rules)
        self.files: defaultdict[str, CollectedFile] = defaultdict(CollectedFile)  # By id.
        self.positions: dict[pytest.Item, int] = {}  # In `session.items`.
        self.devices: dict[pytest.Item, int] = {}  # For those that need more than one.
        self.modest: set[pytest.Item] = set()  # Those that are known to need just one.
        # By file, what the user wrote after `file::`.
        self.named = {self._unit.file: self._unit.select} if self._unit.select else {}
        self._collected_at: dict[pytest.Item, int] = {}
        self._names: Counter[str] = Counter()
        self._isolation: dict[pytest.Item, Isolation] = {}

    def isolation_of(self, item: pytest.Item) -> Isolation:
        rules = self._current.assignment
        if not rules.separation.isolates and not rules.unit.launch.isolates:
            return Isolation.FILE
        usual, owner = rules.unit.isolation, getattr(item.parent, "name", "")
        usual = Isolation.FILE if usual is Isolation.NONE else usual
        if usual is Isolation.TEST and owner in rules.unit.launch.shared_classes:
            usual = Isolation.CLASS
        return self._isolation.get(item, usual)

    def file_of(self, node: pytest.Item | pytest.Collector) -> CollectedFile:
        """All that a session of one file meets is that file's, its directory's errors too."""
        return self.files[
            file_of_test(node, self._unit) if self._rules.startup.session else self._unit.file
        ]

    def as_collected(self, file: str) -> list[pytest.Item]:
        """All its tests, in an order that no plugin has shuffled by their ids."""
        places = self._collected_at
        return sorted(self.files[file].everything, key=lambda item: places.get(item, len(places)))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected_at.setdefault(item, len(self._collected_at))

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self.grounds)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if isinstance(collector, pytest.Module) and (
            reason := self.listed.why_not_import(id_of(collector, self._unit))
        ):
            vars(collector)["collect"] = partial(pytest.skip, reason, allow_module_level=True)
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report.failed:
            text = f"could not be collected:\n{failure_text(report)}"
            self.file_of(collector).troubles.append(Problem(text, is_import=True))
        elif report.skipped:
            self.file_of(collector).troubles.append(FileSkipped(skip_reason(report)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Wrapper:
        number_namesakes(items, self._unit, self._names)
        for item in items:
            self.file_of(item).everything.append(item)
        if self.named:
            files = dict.fromkeys(
                [*(file_of_test(item, self._unit) for item in items), *self.named]
            )
            items[:] = [item for file in files for item in self._named_in(file)]
        collected = list(items)
        outcome = yield
        if outcome.excinfo:
            return
        # After the other plugins, so that the markers they add count.
        number_namesakes(items, self._unit, self._names)
        remaining = set(items)
        for item in collected:
            if item not in remaining:
                self.file_of(item).decisions.append((item, _DESELECTED))
        chosen = [item for item in items if self._is_in_job(item)]
        if dropped := remaining.difference(chosen):
            config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = chosen
        self.listed.mark_skips(chosen)
        self.grounds.read_options(config)
        for kind in sorted(self.reader.unknown_kinds):
            text = f"hw_classification {kind} is new to the runner, so its tests are unclassified"
            self._current.channel.send(Notice(text))

    def take_order(self, session: pytest.Session) -> None:
        """Once no hook can change it any more."""
        number_namesakes(session.items, self._unit, self._names)
        for position, item in enumerate(session.items):
            self.positions[item] = position
            self.file_of(item).items.append(item)

    def _named_in(self, file_id: str) -> list[pytest.Item]:
        """The tests that the user's ids name, in the order given, as pytest has it."""
        file = self.files[file_id]
        if not self.named.get(file_id):
            return file.everything
        names = [(TestId.parse(id_of(item, self._unit)).name, item) for item in file.everything]
        chosen: dict[pytest.Item, None] = {}
        for wanted in map(Secrets(os.environ).mask_in_name, self.named[file_id]):
            inside = (f"{wanted}::", f"{wanted}[")
            matches = [item for name, item in names if name == wanted or name.startswith(inside)]
            # With variants, another pass over the file may have it.
            if not (matches or file.troubles or self._unit.launch.variant):
                depth = wanted.count("::") + 1
                known = {"::".join(name.split("::")[:depth]) for name, _ in names}
                hint, function = suggestion(wanted, known), wanted.partition("[")[0]
                # Parameters may be drawn anew with each collection.
                if not hint and any(name.startswith(f"{function}[") for name in known):
                    hint = f"; {function} has other parameters"
                text = f"no test matches {file_id}::{wanted}{hint}"
                file.troubles.append(Rejected(text))
                return []
            chosen.update(dict.fromkeys(matches))
        return list(chosen)

    def _is_in_job(self, item: pytest.Item) -> bool:
        file = self.file_of(item)
        try:
            traits = self.reader.traits(item)
        except MetadataError as error:
            if Problem(str(error)) not in file.troubles:
                file.troubles.append(Problem(str(error)))
            return False
        decision = decide(self._rules.job, traits)
        if self.listed.leaves_out(item):
            decision = Decision(LeftOut.UNLISTED.value, decision.left_out or LeftOut.UNLISTED)
        needed = self._devices_lacking(traits, decision)
        if needed and self._rules.selection.has_peers:
            file.lacking[item] = needed
            return False
        file.decisions.append((item, decision))
        if needed:
            file.devices_wanted = min(file.devices_wanted or needed, needed)
        if traits.isolation:
            self._isolation[item] = traits.isolation
        if (devices := traits.devices_to_lease(self._rules.placement.leasable)) > 1:
            self.devices[item] = devices
        elif traits.needs_just_one:
            self.modest.add(item)
        return decision.left_out is None

    def _devices_lacking(self, traits: Traits, decision: Decision) -> int:
        """How many it needs, if it is left out for that alone."""
        if decision.left_out not in (LeftOut.HARDWARE, LeftOut.NARROWED):
            return 0
        with_all = decide(replace(self._rules.job, device_count=ALL_DEVICES), traits)
        return 0 if with_all.left_out else max(traits.min_devices or 0, 2)
