"""The plugin whose hooks cut pytest's collection down to the tests of the job."""

from functools import partial

import pytest

from testrunner.events import Notice
from testrunner.metadata import Isolation
from testrunner.protocol.from_worker import FileSkipped, Problem
from testrunner.selection import Decision, LeftOut
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.running.combining import failure_text, skip_reason
from testrunner.worker.selection.collection import Collection
from testrunner.worker.selection.grounds import GroundsPlugin
from testrunner.worker.selection.identity import file_of_test, id_of
from testrunner.worker.selection.job_filter import JobFilter
from testrunner.worker.selection.listed import ListedFailures
from testrunner.worker.selection.named_tests import named_in
from testrunner.worker.selection.traits import TraitReader

_DESELECTED = Decision(LeftOut.DESELECTED.value, LeftOut.DESELECTED)


class SelectorPlugin:
    def __init__(self, current: Current) -> None:
        rules = current.start
        self._current, self._unit = current, rules.unit
        self.reader = TraitReader(rules.selection.slow_tests, rules.conventions)
        self.listed = ListedFailures(rules)
        self.grounds = GroundsPlugin(rules)
        self.collection = Collection(rules)
        self.job_filter = JobFilter(rules, self.reader, self.listed)
        # By file, what the user wrote after `file::`.
        self.named = {self._unit.file: self._unit.select} if self._unit.select else {}

    def isolation_of(self, item: pytest.Item) -> Isolation:
        """The test's isolation in the current assignment. What it declares beats the unit's."""
        rules = self._current.assignment
        if not rules.separation.isolates and not rules.unit.launch.isolates:
            return Isolation.FILE
        usual = rules.unit.isolation
        class_name = getattr(item.parent, "name", "")
        if usual is Isolation.NONE:
            usual = Isolation.FILE
        elif usual is Isolation.TEST and class_name in rules.unit.launch.shared_classes:
            usual = Isolation.CLASS
        return self.job_filter.declared_isolation.get(item, usual)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collection.note_collected(item)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(self.grounds)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if isinstance(collector, pytest.Module):
            reason = self.listed.why_not_import(id_of(collector, self._unit))
            if reason:
                vars(collector)["collect"] = partial(pytest.skip, reason, allow_module_level=True)
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report.failed:
            text = f"could not be collected:\n{failure_text(report)}"
            self.collection.file_of(collector).problems.append(Problem(text, is_import=True))
        elif report.skipped:
            self.collection.file_of(collector).problems.append(FileSkipped(skip_reason(report)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Wrapper:
        collection = self.collection
        collection.assign_ids(items)
        for item in items:
            collection.file_of(item).all_items.append(item)
        if self.named:
            items[:] = self._only_named(items)
        collected = list(items)
        outcome = yield
        if outcome.excinfo:
            return
        # The job is applied after the other plugins, so that the markers they add count.
        collection.assign_ids(items)
        remaining = set(items)
        for item in collected:
            if item not in remaining:
                collection.file_of(item).decisions.append((item, _DESELECTED))
        chosen = [item for item in items if self.job_filter.admit(item, collection.file_of(item))]
        if dropped := remaining.difference(chosen):
            config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = chosen
        self.listed.mark_skips(chosen)
        self.grounds.read_options(config)
        for kind in sorted(self.reader.unknown_kinds):
            text = f"hw_classification {kind} is new to the runner, so its tests are unclassified"
            self._current.channel.send(Notice(text))

    def _only_named(self, items: list[pytest.Item]) -> list[pytest.Item]:
        files_with_tests = [file_of_test(item, self._unit) for item in items]
        chosen = []
        for file_id in dict.fromkeys([*files_with_tests, *self.named]):
            file = self.collection.files[file_id]
            chosen += named_in(file_id, file, self.named.get(file_id, ()), self._unit)
        return chosen
