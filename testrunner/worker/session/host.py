"""A plain suite's collected session, as it takes the controller's orders until the run ends."""

from dataclasses import replace

import pytest

from testrunner.events import Notice
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Declined, ForkRequest
from testrunner.protocol.with_session import (
    Collect,
    CollectionOver,
    Conclude,
    Concluding,
    HandOver,
    Listening,
    Picks,
)
from testrunner.support.log_text import size_of
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, read_assignment
from testrunner.worker.process.forking import Server
from testrunner.worker.process.lifetime import die_with_parent, without_interrupts
from testrunner.worker.process.uses import USES
from testrunner.worker.running.worker import Worker
from testrunner.worker.selection.identity import id_of
from testrunner.worker.session import adapters, ending, judges, plugins
from testrunner.worker.session.lineage import SessionForker
from testrunner.worker.session.problems import ProblemsPlugin
from testrunner.worker.session.start import StartPlugin
from testrunner.worker.slots.roles import ControllerRole, WorkerRole


class HostPlugin:
    def __init__(
        self, current: Current, worker: Worker, start: StartPlugin, problems: ProblemsPlugin
    ) -> None:
        self._current, self._worker, self._start, self._problems = current, worker, start, problems
        # The session's start and end are reported under this assignment.
        self._own_assignment = current.start
        self._connected: Server | None = None
        self._is_a_fork = False  # This process is a slot that was forked from the first session.

    def await_picks(self, session: pytest.Session) -> Picks | None:
        """Waits until the controller has picked the files to import, or ends the session."""
        self._current.channel.send(Listening())
        order = self._next_order()
        if isinstance(order, Collect):
            return order.picks
        # The project's hooks would be puzzled by a suite with no tests.
        config = session.config
        internals.divert(config.pluginmanager.hook.pytest_collection_finish, lambda **_: [])
        # The terminal would format a traceback, which takes longer than most listings.
        internals.divert(config.pluginmanager.hook.pytest_keyboard_interrupt, lambda **_: [])
        self._current.channel.send(Concluding(size_of(self._own_assignment.log)))
        ending.leave_no_reports(config)
        pytest.exit("no tests are run", returncode=0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, channel = session.config, self._current.channel
        collection = self._worker.selector.collection
        if controller := self._start.controller:
            controller.query_watcher.close()
            for note in adapters.notes_on_slots(session):
                channel.send(Notice(note))
        USES.end_collection()
        files = collection.files.items()
        positions = {
            name: collection.positions[file.items[0]] for name, file in files if file.items
        }
        has_gate = bool(plugins.hooks_of_the_project(config, ["pytest_sessionfinish"]))
        rules = self._own_assignment.startup.session
        if rules and rules.is_share:
            self._worker.judges = judges.find(session)
            channel.send(judges.account(collection.files, self._worker.judges))
        lineage = SessionForker(self._current, self._worker, self._problems, session, self._server)
        obstacle = lineage.obstacle() if rules and not rules.is_reporting else ""
        ordered = CollectionOver(positions, tuple(plugins.end_hooks(config)), has_gate, obstacle)
        if rules and rules.names_tests:
            unit = self._own_assignment.unit
            ids = {name: tuple(id_of(item, unit) for item in file.items) for name, file in files}
            ordered = replace(ordered, tests=ids)
        channel.send(ordered)
        lineage.freeze()
        lineage.worker_number = self._start.worker.number if self._start.worker else None
        while not isinstance(order := self._next_order(), Conclude):
            if isinstance(order, HandOver):
                lineage.hand_over()
            elif isinstance(order, ForkRequest):
                work = read_assignment(order.workplace)
                if work.task is Task.HOST and self._start.controller:
                    self._start_slot(order, work, self._start.controller, lineage)
                else:
                    lineage.serve(work)
        self._conclude(session, order, lineage)
        return True

    def pytest_unconfigure(self) -> None:
        # The socket closes with the process. Detached, it gives no warning that the suite's filters
        # could make an error of.
        if self._connected:
            self._connected.connection.detach()

    @property
    def _server(self) -> Server:
        if self._connected is None:
            assert self._own_assignment.startup.address
            self._connected = Server.connect(self._own_assignment.startup.address)
        return self._connected

    def _next_order(self) -> object:
        with without_interrupts():
            return self._server.next_order()

    def _start_slot(
        self, request: ForkRequest, rules: Assignment, role: ControllerRole, lineage: SessionForker
    ) -> None:
        """Forks a slot, or declines to. It returns in this process and in the fork."""
        assert rules.startup.session and rules.startup.session.worker_number is not None
        number = rules.startup.session.worker_number
        config = lineage.session.config
        role.write_worker_input(config, number)
        reason = rules.separation.why_not_fork or rules.startup.session.why_not_fork
        reason = reason or role.why_not_fork(config) or lineage.obstacle()
        if reason:
            self._server.reply(Declined(request.workplace, reason))
            return
        lineage.prepare_slots()
        if not self._server.fork_for(request):
            self._problems.warnings = 0  # The first slot counts the warnings of the collection.
            return
        die_with_parent()
        self._current.move_to(rules)
        self._current.become_worker()
        self._own_assignment = rules
        self._connected = None
        self._is_a_fork = True
        self._start.worker = WorkerRole(self._current, number)
        self._start.controller = None
        self._start.worker.configure_as_worker(config)
        lineage.become_slot(number, self._server)
        self._current.channel.send(CollectionOver({}, ()))

    def _conclude(self, session: pytest.Session, order: Conclude, lineage: SessionForker) -> None:
        config, current, start = session.config, self._current, self._start
        current.move_to(self._own_assignment)
        current.channel.send(Concluding(0))
        if not start.worker:
            nodes = start.controller.nodes if start.controller else None
            ending.replay(session, order, lineage.heard, nodes)
        for problem in lineage.tear_down():
            current.channel.send(problem)
            session.testsfailed += 1
        if self._is_a_fork and start.worker:
            # The session has started once, and so only the first process ends it.
            start.worker.send_output({})
            current.channel.send(self._problems.ending(0))
            lineage.leave()
        if not (order.is_whole or start.worker):
            adapters.spare_snapshots(config)
        rules = self._own_assignment.startup.session
        is_share = rules and rules.is_share and order.is_reported and not start.worker
        if is_share and (left := adapters.leave_coverage_limit(config)):
            current.channel.send(left)
        if rules and rules.is_for_merge:
            adapters.discard_coverage(config)
        ending.trim_summary(config)
        current.channel.send(Concluding(size_of(self._own_assignment.log)))
        if start.controller:
            start.controller.take_down(session)
        if not order.is_reported:
            if lineage.heard:  # The session that replaces it reports on these tests too.
                adapters.save_coverage(config)
            ending.leave_no_reports(config)
