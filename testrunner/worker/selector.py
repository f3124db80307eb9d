"""Cuts the collected tests down to the unit's, and reports them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, cast

import _pytest.main
import _pytest.python
import pytest

from testrunner.errors import MetadataError
from testrunner.metadata import Isolation
from testrunner.model import WHOLE, Choice, Unit, without_parameters
from testrunner.protocol import Assignment, Collected, Elsewhere, Problem, Rejected, Selected
from testrunner.selection import Decision, LeftOut, decide
from testrunner.wording import counted, suggestion
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.traits import TraitReader

_BATCH = 2000  # Ids per message, which bounds what the controller holds at once.


def id_of(item: pytest.Item | pytest.Collector, unit: Unit) -> str:
    node_id, launch = item.nodeid, unit.launch
    if launch.path:
        # Below a directory, the file comes between the entry's name and the test's.
        inside = item.path.relative_to(launch.path).parts
        steps = (unit.file, "/".join(inside), node_id.partition("::")[2])
        node_id = "::".join(filter(None, steps))
    elif node_id.startswith("::"):
        # pytest leaves out the path of a file that lies outside its rootdir.
        node_id = unit.file + node_id
    is_marked = launch.variant and isinstance(item, pytest.Item)
    return f"{node_id}[{launch.variant}]" if is_marked else node_id


def repetition(item: pytest.Item) -> pytest.Item:
    """pytest would neither tear down nor set up an item that follows itself."""
    again: Any = copy(item)
    again._report_sections, again.user_properties, again.stash = [], [], pytest.Stash()
    if hasattr(again, "_initrequest"):
        again._initrequest()
    return cast(pytest.Item, again)


class SelectorPlugin:
    def __init__(
        self,
        assignment: Assignment,
        channel: Channel,
        paths: list[str],
        settle: Callable[[], None] | None,
    ) -> None:
        self._assignment = assignment
        self._unit = assignment.unit
        self._channel = channel
        self._paths = list(map(Path, paths))
        self._settle = settle
        self._reader = TraitReader(assignment.slow_tests)
        self._left_out: Counter[LeftOut] = Counter()
        self._choices: Counter[tuple[str, Decision]] = Counter()
        self._deferred: dict[tuple[bool, int], list[pytest.Item]] = {}
        self._devices: dict[pytest.Item, int] = {}  # For those that need more than one.
        self._elsewhere: list[str] = []
        self._whole = True
        self._is_taken_as_named = False
        self._isolation: dict[pytest.Item, Isolation] = {}

    def isolation_of(self, item: pytest.Item) -> Isolation:
        usual, owner = self._unit.isolation, getattr(item.parent, "name", "")
        if usual is Isolation.TEST and owner in self._unit.launch.shared_classes:
            usual = Isolation.CLASS
        return self._isolation.get(item, usual)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Wrapper:
        """pytest 8 and later would build a node for all that lies beside the way to the file."""
        scanners = [
            vars(module) for module in (_pytest.main, _pytest.python) if hasattr(module, "scandir")
        ]
        originals = [namespace["scandir"] for namespace in scanners]
        for namespace in scanners:
            namespace["scandir"] = partial(self._on_the_way, namespace["scandir"])
        yield
        for namespace, original in zip(scanners, originals, strict=True):
            namespace["scandir"] = original

    def _on_the_way(self, scandir: Any, directory: Path, *args: Any, **kwargs: Any) -> Any:
        entries = scandir(directory, *args, **kwargs)
        below = (path for path in self._paths if Path(directory) in path.parents)
        names = {path.relative_to(directory).parts[0] for path in below}
        return [entry for entry in entries if entry.name in names] or entries

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Wrapper:
        """Some plugins take any file that is named to pytest, as every unit's file is."""
        session, named = parent.session, parent.session._initialpaths
        if file_path.suffix == ".py" or file_path not in named or self._is_taken_as_named:
            yield
            return
        session._initialpaths = frozenset()
        outcome = yield
        session._initialpaths = named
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
        if self._settle and items:
            self._settle()
        if self._unit.select:
            items[:] = self._named(items)
        collected = list(items)
        outcome = yield
        if outcome.excinfo:
            return
        # After the other plugins, so that the markers they add count.
        remaining = set(items)
        for item in collected:
            if item not in remaining:
                self._note(item, Decision(LeftOut.DESELECTED.value, LeftOut.DESELECTED))
        chosen = self._in_job(items)
        if self._unit.part != WHOLE:
            chosen = self._in_part(chosen)
        if self._unit.tests is not None:
            chosen = self._exactly(chosen, self._unit.tests)
        if self._assignment.defer_serial or self._devices:
            chosen = self._fit_for_this_worker(chosen)
        if dropped := remaining.difference(chosen):
            config.hook.pytest_deselected(items=[item for item in items if item in dropped])
        items[:] = chosen

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        for deferred, items in ((None, session.items), *self._deferred.items()):
            for start in range(0, len(items), _BATCH):
                ids = tuple(id_of(item, self._unit) for item in items[start : start + _BATCH])
                self._channel.send(Collected(ids, deferred))
        for start in range(0, len(self._elsewhere), _BATCH):
            self._channel.send(Elsewhere(tuple(self._elsewhere[start : start + _BATCH])))
        choices = tuple(
            Choice(scope, decision.left_out is None, decision.reason, count)
            for (scope, decision), count in self._choices.items()
        )
        self._channel.send(Selected(dict(self._left_out), choices))
        yield

    def _fit_for_this_worker(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen, rules = [], self._assignment
        for item in items:
            is_serial, devices = bool(item.get_closest_marker("serial")), self._devices.get(item, 1)
            if (is_serial and rules.defer_serial) or 0 < rules.leased < devices:
                self._deferred.setdefault((is_serial, devices), []).append(item)
            else:
                chosen.append(item)
        return chosen

    def _named(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """The tests that the user's ids name, in the order given, as pytest has it."""
        names = [(id_of(item, self._unit).partition("::")[2], item) for item in items]
        chosen: dict[pytest.Item, None] = {}
        for wanted in self._unit.select:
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
                errors[str(error)] = None
                continue
            decision = decide(self._assignment.job, traits)
            self._note(item, decision)
            if traits.isolation:
                self._isolation[item] = traits.isolation
            if (devices := traits.devices_to_lease(self._assignment.leasable)) > 1:
                self._devices[item] = devices
            if decision.left_out is None:
                chosen.append(item)
        for text in errors:
            self._channel.send(Problem(text))
        return chosen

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
        for test_id, wanted in Counter(ids if self._assignment.probe else ()).items():
            while 0 < len(found := by_id[test_id]) < wanted:
                found.append(repetition(found[0]))
        return [by_id[test_id].popleft() for test_id in ids if by_id[test_id]]

    def _note(self, item: pytest.Item, decision: Decision) -> None:
        if decision.left_out and self._unit.part.takes(id_of(item, self._unit)):
            self._left_out[decision.left_out] += 1
        if self._assignment.explain:
            scope = without_parameters(id_of(item, self._unit))
            if getattr(item, "cls", None) and not self._reader.differs_from_class(item):
                scope = scope.rpartition("::")[0]
            self._choices[scope, decision] += 1
