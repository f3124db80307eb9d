"""The runner's pytest plugins for one assignment."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from testrunner.metadata import Isolation
from testrunner.model import WHOLE
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Depth
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.debugger import DebuggerPlugin
from testrunner.worker.device_use import DeviceUsePlugin
from testrunner.worker.gates import GatesPlugin
from testrunner.worker.handing import HandingPlugin
from testrunner.worker.hosting import HostingPlugin
from testrunner.worker.isolation import IsolationPlugin
from testrunner.worker.lead.replay import ReplayPlugin
from testrunner.worker.lead.session import LeadPlugin
from testrunner.worker.lead.survey import SurveyPlugin
from testrunner.worker.load_tests import LoadTestsPlugin
from testrunner.worker.options import OptionsPlugin
from testrunner.worker.pieces import PiecesPlugin
from testrunner.worker.probing import ProbePlugin
from testrunner.worker.problems import ProblemsPlugin
from testrunner.worker.recorder import RecorderPlugin
from testrunner.worker.relay import RelayPlugin
from testrunner.worker.secrets import SecretsPlugin
from testrunner.worker.selector import SelectorPlugin
from testrunner.worker.sharing import SharingPlugin
from testrunner.worker.state_plugin import StatePlugin
from testrunner.worker.streams import StreamsPlugin
from testrunner.worker.teardowns import TearDownPlugin
from testrunner.worker.uncaptured import UncapturedPlugin
from testrunner.worker.wide_scopes import WideScopes
from testrunner.worker.xdist import WorkerPlugin


def path_of(assignment: Assignment) -> str:
    unit = assignment.unit
    return (
        unit.launch.path
        or unit.launch.abroad
        or os.path.normpath(os.path.join(assignment.rootdir, unit.file))
    )


class Outfit:
    def __init__(
        self,
        channel: Channel,
        log: int,
        streams: StreamsPlugin | None,
        settle: Callable[[], object],
    ) -> None:
        self._channel, self._log, self._streams, self._settle = channel, log, streams, settle
        self._selector: SelectorPlugin | None = None
        self._lead: LeadPlugin | None = None
        self.hosting: HostingPlugin | None = None  # It stays, and follows the others.

    def make(self, assignment: Assignment) -> None:
        """`plugins` are then in the order in which they have to be registered."""
        imports = (os.path.join(assignment.rootdir, file) for file in assignment.unit.imports)
        paths = list(map(os.path.normpath, imports)) or [path_of(assignment)]
        self.paths = [] if assignment.is_bare else paths
        self.problems = ProblemsPlugin(assignment, self._channel)
        self.gates = GatesPlugin(assignment)
        self.plugins = list(self._for_any_task(assignment))

    def exchange(self, assignment: Assignment, session: pytest.Session, depth: Depth) -> None:
        """In a host's fork."""
        old = self.plugins
        if self._lead:
            self._lead.resign(session.config)
        if self._streams:
            self._streams.reassign(assignment)
        if depth is Depth.START:
            self._selector = None
        self._lead = None
        self.make(assignment)
        internals.exchange_plugins(session.config, old, self.plugins, self.hosting)
        for plugin in self.plugins:
            if catch_up := getattr(plugin, "catch_up", None):
                catch_up(session, depth)

    def _has_acted(self) -> bool:
        return bool(self.hosting and self.hosting.has_acted_in_collection())

    def _for_any_task(self, assignment: Assignment) -> Iterator[object]:
        channel = self._channel
        if assignment.search:
            yield SurveyPlugin(assignment.search, channel, goes_on=bool(assignment.leading))
        yield from (self.problems, OptionsPlugin(assignment, self.paths), SecretsPlugin(channel))
        if assignment.led or assignment.leading:
            yield self.gates
        if assignment.led:
            yield WorkerPlugin(assignment, assignment.led, channel)
        if assignment.leading:
            self._lead = LeadPlugin(assignment, assignment.leading, channel)
            yield self._lead
        elif assignment.task is Task.REPLAY:
            yield ReplayPlugin(assignment.relay)
        elif not assignment.search:
            yield from self._for_tests(assignment)

    def _for_tests(self, assignment: Assignment) -> Iterator[object]:
        channel, streams, unit = self._channel, self._streams, assignment.unit
        if selector := self._selector:
            selector.reassign(assignment)
        else:
            selector = SelectorPlugin(
                assignment, channel, list(map(Path, self.paths)), self._settle
            )
        self._selector, isolation_of = selector, selector.isolation_of
        recorder = RecorderPlugin(assignment, channel, self._log)
        yield from filter(None, (selector, streams, recorder))
        yield from (UncapturedPlugin(assignment.log), DebuggerPlugin(assignment, channel))
        if not assignment.conventions.runs_scripts:
            yield LoadTestsPlugin(channel)
        if assignment.task is not Task.RUN or not streams:
            return
        if (device := assignment.job.device_type) not in (None, "cpu"):
            yield DeviceUsePlugin(str(device), selector.traits_of)
        yield (state := StatePlugin(assignment, channel, self.problems.session_fixtures))
        yield (tear_downs := TearDownPlugin(state, channel))
        sharing, is_split = None, False
        may_hand_on = not (assignment.conventions.divides_files or unit.takes_imports)
        if assignment.isolates and not (assignment.probe or unit.launch.isolates):
            is_split = (unit.part != WHOLE or unit.is_piece) and may_hand_on
            yield (sharing := SharingPlugin(state, channel, is_split))
        is_shared = is_split or bool(assignment.cursor and may_hand_on)
        state.needs_objects = lambda items: (
            is_shared or any(isolation_of(item) is not Isolation.FILE for item in items)
        )
        wide = WideScopes(tear_downs)
        yield IsolationPlugin(
            assignment, channel, recorder, state, streams, wide, sharing, isolation_of
        )
        if assignment.led and assignment.relay:
            yield (relay := RelayPlugin(assignment, assignment.led, isolation_of))
            recorder.after_test.append(relay.test_ended)
        if assignment.cursor:
            handing = HandingPlugin(state, streams, channel) if may_hand_on else None
            pieces = PiecesPlugin(
                assignment, assignment.cursor, channel, selector, handing, self._has_acted
            )
            yield from filter(None, (handing, pieces))
        probe = assignment.probe
        if probe:
            yield (probing := ProbePlugin(assignment, probe, channel, state, isolation_of))
        if assignment.undo or (probe and (probe.proof or probe.tells_paths)):
            # Only a diagnosis pays for these imports.
            from testrunner.worker import file_access, keeping, proving

            access = file_access.FileAccess(assignment)
            if assignment.undo:
                yield keeping.KeepingPlugin(assignment.undo, channel, access)
            if probe and probe.tells_paths:
                yield keeping.TouchingPlugin(assignment, channel, access)
            if probe and probe.proof:
                helpers = (channel, state, streams, access, isolation_of, probing.in_fork)
                yield proving.ProofPlugin(assignment, probe, probe.proof, *helpers)
