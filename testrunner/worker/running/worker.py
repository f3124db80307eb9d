"""Runs one assignment's tests in this process, which is the session or a fork of it."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.model.units import WHOLE, Watch
from testrunner.protocol.from_worker import Problem
from testrunner.protocol.to_worker import Task
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current
from testrunner.worker.devices.device_use import DeviceUsePlugin
from testrunner.worker.probing.trials import ProbePlugin
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.streams import SeedingPlugin
from testrunner.worker.reset.teardowns import TearDownPlugin
from testrunner.worker.running.gate_watch import GateWatch
from testrunner.worker.running.hidden_changes import HiddenChangesPlugin
from testrunner.worker.running.isolation import Isolator
from testrunner.worker.running.left_state import LeftStatePlugin
from testrunner.worker.running.pieces import PiecesPlugin
from testrunner.worker.running.recorder import RecorderPlugin
from testrunner.worker.running.relay import RelayPlugin
from testrunner.worker.running.setup_timing import SetUpTimingPlugin
from testrunner.worker.running.uncaptured import UncapturedPlugin
from testrunner.worker.running.wide_scopes import WideScopes
from testrunner.worker.selection.announcement import Announcement
from testrunner.worker.selection.selector import SelectorPlugin
from testrunner.worker.session.judges import Judges
from testrunner.worker.session.plugins import call_alone, other_loops

# What a tear-down may raise, short of ending the session.
OUTCOMES = (Exception, pytest.fail.Exception, pytest.skip.Exception)


class Worker:
    """Each session has one. Only wide fixtures last from one assignment to the next."""

    def __init__(
        self, current: Current, selector: SelectorPlugin, streams: SeedingPlugin | None
    ) -> None:
        """Without `streams` it is the reference, in which nothing is seeded, reset or isolated."""
        self._current = current
        self.selector = selector
        self.streams = streams
        self.state = StatePlugin(current)
        self.tear_downs = TearDownPlugin(self.state)
        self.wide = WideScopes(self.tear_downs)
        self.judges = Judges()  # It has some only where the session runs a share of its job.
        self.failures = self.failed_reports = 0  # These count the last assignment only.
        self._probing: ProbePlugin | None = None
        self._early_probe_plugins: list[object] = []

    def plugins(self) -> list[object]:
        """Return the plugins that stay registered for the whole session."""
        if not self.streams:
            return []
        assignment = self._current.start
        plugins: list[object] = [self.streams, self.state, self.tear_downs, self.wide]
        if (device := assignment.job.device_type) not in (None, "cpu"):
            plugins.append(DeviceUsePlugin(str(device), self.selector.reader.traits))
        if assignment.probe and assignment.probe.proof and assignment.probe.proof.imports:
            self._early_probe_plugins = self._diagnosis_plugins(
                self.streams
            )  # They watch the collection.
        return [*plugins, *self._early_probe_plugins]

    def announce(self) -> Announcement:
        current = self._current
        variant = current.start.unit.launch.variant
        announcement = Announcement(self.selector, current.assignment, variant)
        for message in announcement.messages():
            current.channel.send(message)
        return announcement

    def prepare(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Start tracking state. Called before a fork, this is paid for only once."""
        if self.streams:
            self.state.begin(session, self._is_split or self._are_isolated(items))

    @contextmanager
    def watching(self, session: pytest.Session) -> Iterator[None]:
        """Watch tear-downs and imports. Surround all that may set up or tear down a fixture."""
        with ExitStack() as stack:
            if self.streams:
                stack.enter_context(self.tear_downs.installed(session))
                stack.enter_context(self.state.watching_imports())
            yield

    def run(
        self,
        items: list[pytest.Item],
        following: pytest.Item | None = None,
        relay: RelayPlugin | None = None,
    ) -> None:
        """Run the tests, raising as pytest's loop does. Hooks are told that `following` is next."""
        current = self._current
        config = items[0].config
        recorder = RecorderPlugin(current, config)
        if current.assignment.separation.watch is Watch.NOTHING:
            gc.unfreeze()  # Under pytest, a test could see what the collection has made be freed.
        if current.assignment.probe:
            vars(config.option).update(usepdb=False, trace=False)
            config.pluginmanager.set_blocked("pdbinvoke")
            config.pluginmanager.set_blocked("pdbtrace")
        with ExitStack() as registered:

            def register(plugin: Any) -> None:
                config.pluginmanager.register(plugin)
                registered.callback(config.pluginmanager.unregister, plugin)

            register(recorder)
            if getattr(config.option, "capture", None) != "fd":
                register(UncapturedPlugin(current.assignment.log))
            if relay:
                register(relay)
                recorder.after_test.append(relay.test_ended)
                registered.callback(relay.close)
            is_first_hand = current.assignment.task is Task.RUN and not current.assignment.probe
            if is_first_hand:
                timing = SetUpTimingPlugin(current)
                register(timing)
                recorder.after_test.append(timing.test_ended)
            if relay and self.judges.functions:
                watch = GateWatch(self.state, current.channel, self.judges.functions, items)
                register(watch)
                registered.callback(watch.look)
            try:
                self._run(items, following, recorder, register)
            finally:
                self.failures = recorder.failures
                self.failed_reports = recorder.failed_reports

    def tear_down(self, session: pytest.Session, until: pytest.Item | None) -> list[Problem]:
        """Tear down outside any test, and return the errors as problems."""
        try:
            internals.tear_down_until(session, until)
        except OUTCOMES as error:
            return list(map(Problem, self.tear_downs.complaints(error)))
        return []

    def _run(
        self,
        items: list[pytest.Item],
        following: pytest.Item | None,
        recorder: RecorderPlugin,
        register: Any,
    ) -> None:
        assignment = self._current.assignment
        channel = self._current.channel
        streams = self.streams
        if assignment.task is not Task.RUN or not streams:
            _loop(items, following)
            return
        hidden_changes = None
        isolation_of = self.selector.isolation_of
        if assignment.separation.isolates and not (
            assignment.probe or assignment.unit.launch.isolates
        ):
            hidden_changes = HiddenChangesPlugin(self.state, channel, self._is_split)
            register(hidden_changes)
        if assignment.placement.cursor:
            left_state = (
                LeftStatePlugin(self.state, streams, channel)
                if self._may_rely_on_earlier_tests
                else None
            )
            if left_state:
                register(left_state)
            pieces = PiecesPlugin(
                assignment, assignment.placement.cursor, channel, self.selector, left_state
            )
            register(pieces)
            items = pieces.begin(items)
        if not self._early_probe_plugins:
            for plugin in self._diagnosis_plugins(streams):
                register(plugin)
        if self._probing:
            self._probing.begin(items)
        if self._probing and assignment.probe and assignment.probe.checkpoints:
            self._probing.sweep(items)
        elif self._are_isolated(items):
            helpers = (recorder, self.state, streams, self.wide, hidden_changes, isolation_of)
            Isolator(assignment, channel, *helpers).run(items)
        elif items:
            _loop(items, following)

    @property
    def _may_rely_on_earlier_tests(self) -> bool:
        """Whether the unit's tests may count on what earlier ones of their file have left."""
        assignment = self._current.assignment
        return not (assignment.conventions.divides_files or assignment.unit.takes_imports)

    @property
    def _is_split(self) -> bool:
        assignment = self._current.assignment
        is_part = assignment.unit.part != WHOLE or assignment.unit.is_piece
        return (
            is_part
            and self._may_rely_on_earlier_tests
            and assignment.separation.isolates
            and not assignment.probe
        )

    def _are_isolated(self, items: list[pytest.Item]) -> bool:
        return any(self.selector.isolation_of(item) is not Isolation.FILE for item in items)

    def _diagnosis_plugins(self, streams: SeedingPlugin) -> list[object]:
        assignment = self._current.assignment
        channel = self._current.channel
        state = self.state
        probe = assignment.probe
        isolation_of = self.selector.isolation_of
        self._probing = (
            ProbePlugin(assignment, probe, channel, state, isolation_of) if probe else None
        )
        plugins: list[object] = [self._probing] if self._probing else []
        if not (assignment.tracing.undo or (probe and (probe.proof or probe.tells_paths))):
            return plugins
        # Only a diagnosis pays for these imports.
        from testrunner.worker.probing import file_access, file_plugins, proving

        access = file_access.FileAccess(assignment)
        if assignment.tracing.undo:
            plugins.append(file_plugins.BackupPlugin(assignment.tracing.undo, channel, access))
        if probe and probe.tells_paths:
            plugins.append(file_plugins.PathUsePlugin(assignment, channel, access))
        if probe and probe.proof and self._probing:
            helpers = (channel, state, streams, access, isolation_of, self._probing)
            plugins.append(proving.ProofPlugin(assignment, probe, probe.proof, *helpers))
        return plugins


def _loop(items: list[pytest.Item], following: pytest.Item | None) -> None:
    """Run tests as pytest's own loop does. The list may shrink as other workers take tests."""
    session = items[0].session
    config = items[0].config
    if config.option.collectonly or _is_run_by_a_plugin(session, items):
        return
    for count, item in enumerate(items, 1):
        nextitem = items[count] if count < len(items) else following
        config.hook.pytest_runtest_protocol(item=item, nextitem=nextitem)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)


def _is_run_by_a_plugin(session: pytest.Session, items: list[pytest.Item]) -> bool:
    """Whether a plugin with a loop of its own has run these tests. It is given no others."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(session, "items", items)
        loops = other_loops(session.config)
        name = "pytest_runtestloop"
        return any(call_alone(session.config, name, loop, session=session) for loop in loops)
