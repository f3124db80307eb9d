"""Runs one assignment's tests in this process: a fork of the session, or that itself."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytest

from testrunner.metadata import Isolation
from testrunner.model import WHOLE, Watch
from testrunner.protocol.from_worker import Problem
from testrunner.protocol.to_worker import Task
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current
from testrunner.worker.devices.device_use import DeviceUsePlugin
from testrunner.worker.probing.trials import ProbePlugin
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.streams import StreamsPlugin
from testrunner.worker.reset.teardowns import TearDownPlugin
from testrunner.worker.running.gate_watch import GateWatch
from testrunner.worker.running.handing import HandingPlugin
from testrunner.worker.running.hidden_changes import SharingPlugin
from testrunner.worker.running.isolation import Isolator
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
    """One for a session. What it does for an assignment ends with that, but for wide fixtures."""

    def __init__(
        self, current: Current, selector: SelectorPlugin, streams: StreamsPlugin | None
    ) -> None:
        """Without `streams` it is the reference, in which nothing is seeded, reset or isolated."""
        self._current, self.selector, self.streams = current, selector, streams
        self.state = StatePlugin(current)
        self.tear_downs = TearDownPlugin(self.state)
        self.wide = WideScopes(self.tear_downs)
        self.judges = Judges()  # Only where the session has a share of its job.
        self.failures = self.failed_reports = 0  # Of the last assignment.
        self._probing: ProbePlugin | None = None
        self._of_the_probe: list[object] = []

    def plugins(self) -> list[object]:
        """Those that stay for the whole session."""
        if not self.streams:
            return []
        rules = self._current.start
        plugins: list[object] = [self.streams, self.state, self.tear_downs, self.wide]
        if (device := rules.job.device_type) not in (None, "cpu"):
            plugins.append(DeviceUsePlugin(str(device), self.selector.reader.traits))
        if rules.probe and rules.probe.proof and rules.probe.proof.imports:
            self._of_the_probe = self._for_a_diagnosis(self.streams)  # They watch the collection.
        return [*plugins, *self._of_the_probe]

    def announce(self) -> Announcement:
        current = self._current
        variant = current.start.unit.launch.variant
        announcement = Announcement(self.selector, current.assignment, variant)
        for message in announcement.messages():
            current.channel.send(message)
        return announcement

    def prepare(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """What this does before a fork is paid for only once."""
        if self.streams:
            self.state.begin(session, self._is_split or self._are_isolated(items))

    @contextmanager
    def watching(self, session: pytest.Session) -> Iterator[None]:
        """Around all that may set up or tear down a fixture."""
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
        """It raises as pytest's loop does. Hooks are told that `following` comes after the last."""
        current, config = self._current, items[0].config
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
                register(timing := SetUpTimingPlugin(current))
                recorder.after_test.append(timing.test_ended)
            if relay and self.judges.gate_functions:
                watch = GateWatch(self.state, current.channel, self.judges.gate_functions, items)
                register(watch)
                registered.callback(watch.look)
            try:
                self._run(items, following, recorder, register)
            finally:
                self.failures, self.failed_reports = recorder.failures, recorder.failed_reports

    def tear_down(self, session: pytest.Session, until: pytest.Item | None) -> list[Problem]:
        """Outside any test."""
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
        rules, channel, streams = self._current.assignment, self._current.channel, self.streams
        if rules.task is not Task.RUN or not streams:
            _loop(items, following)
            return
        sharing, isolation_of = None, self.selector.isolation_of
        if rules.separation.isolates and not (rules.probe or rules.unit.launch.isolates):
            register(sharing := SharingPlugin(self.state, channel, self._is_split))
        if rules.placement.cursor:
            handing = HandingPlugin(self.state, streams, channel) if self._may_hand_on else None
            if handing:
                register(handing)
            register(
                pieces := PiecesPlugin(
                    rules, rules.placement.cursor, channel, self.selector, handing
                )
            )
            items = pieces.begin(items)
        for plugin in () if self._of_the_probe else self._for_a_diagnosis(streams):
            register(plugin)
        if self._probing:
            self._probing.begin(items)
        if self._probing and rules.probe and rules.probe.checkpoints:
            self._probing.sweep(items)
        elif self._are_isolated(items):
            helpers = (recorder, self.state, streams, self.wide, sharing, isolation_of)
            Isolator(rules, channel, *helpers).run(items)
        elif items:
            _loop(items, following)

    @property
    def _may_hand_on(self) -> bool:
        """Whether its tests may count on what earlier ones of their file have left."""
        rules = self._current.assignment
        return not (rules.conventions.divides_files or rules.unit.takes_imports)

    @property
    def _is_split(self) -> bool:
        rules = self._current.assignment
        is_part = rules.unit.part != WHOLE or rules.unit.is_piece
        return is_part and self._may_hand_on and rules.separation.isolates and not rules.probe

    def _are_isolated(self, items: list[pytest.Item]) -> bool:
        return any(self.selector.isolation_of(item) is not Isolation.FILE for item in items)

    def _for_a_diagnosis(self, streams: StreamsPlugin) -> list[object]:
        rules, channel, state = self._current.assignment, self._current.channel, self.state
        probe, isolation_of = rules.probe, self.selector.isolation_of
        self._probing = ProbePlugin(rules, probe, channel, state, isolation_of) if probe else None
        plugins: list[object] = [self._probing] if self._probing else []
        if not (rules.tracing.undo or (probe and (probe.proof or probe.tells_paths))):
            return plugins
        # Only a diagnosis pays for these imports.
        from testrunner.worker.probing import file_access, keeping, proving

        access = file_access.FileAccess(rules)
        if rules.tracing.undo:
            plugins.append(keeping.KeepingPlugin(rules.tracing.undo, channel, access))
        if probe and probe.tells_paths:
            plugins.append(keeping.TouchingPlugin(rules, channel, access))
        if probe and probe.proof and self._probing:
            helpers = (channel, state, streams, access, isolation_of, self._probing)
            plugins.append(proving.ProofPlugin(rules, probe, probe.proof, *helpers))
        return plugins


def _loop(items: list[pytest.Item], following: pytest.Item | None) -> None:
    """As pytest's own. The list may lose tests meanwhile, which other workers have taken."""
    session, config = items[0].session, items[0].config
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
    """One that has a loop of its own is given these tests, and no others."""
    everything, session.items = session.items, items
    try:
        loops, name = other_loops(session.config), "pytest_runtestloop"
        return any(call_alone(session.config, name, loop, session=session) for loop in loops)
    finally:
        session.items = everything
