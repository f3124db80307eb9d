"""Leaves a copy of this process behind once its session has started, or its file is collected.

That copy is a host: it forks workers, which go on from there with assignments of their own.
"""

import gc
import os
import socket
from collections.abc import Callable
from functools import partial
from os import _exit
from socket import socket as Socket
from time import perf_counter

import pytest

from testrunner.protocol.from_worker import Unshared
from testrunner.protocol.places import Workplace
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_server import Depth, Parked
from testrunner.support.codec import from_json, to_line
from testrunner.support.files import short_path
from testrunner.worker import adapters, descriptors, fork_safety
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.children import wait_for_own_fork
from testrunner.worker.footprint import Footprint
from testrunner.worker.forking import Server, fork
from testrunner.worker.lifetime import QuickExit
from testrunner.worker.plugins import ending_of_the_project, has_foreign_hooks
from testrunner.worker.state_plugin import watch_for_workers
from testrunner.worker.streams import StreamsPlugin

# A file that is collected sooner is not worth a host's memory.
_SLOW_COLLECTION = 1.0
_SLOW_FOR_A_PROBE = 0.25  # Which is seldom the last.
_FOR_NODES = ("pytest_xdist_setupnodes", "pytest_configure_node", "pytest_testnodeready")


class HostingPlugin:
    _now = staticmethod(perf_counter)  # Out of freezegun's reach.

    def __init__(
        self,
        assignment: Assignment,
        channel: Channel,
        quick_exit: QuickExit,
        streams: StreamsPlugin,
        go_on_as: Callable[[Assignment, pytest.Session, Depth], None],
    ) -> None:
        self._assignment, self._channel, self._streams = assignment, channel, streams
        self._quick_exit, self._go_on_as = quick_exit, go_on_as
        self._footprint = Footprint(is_lead=bool(assignment.leading))
        self._born = self._now()
        self._is_sound = True
        self._deeds_at_start = 0

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        hook = session.config.pluginmanager.hook
        internals.before_next_call(hook.pytest_collection, partial(self._at, Depth.START, session))
        internals.before_next_call(hook.pytest_runtestloop, partial(self._at, Depth.FILE, session))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._is_sound &= report.passed

    def has_acted_in_collection(self) -> bool:
        """Outside this process, where a second collection might disturb running tests."""
        return self._footprint.deeds > self._deeds_at_start

    def _at(self, depth: Depth, session: pytest.Session) -> None:
        if depth is Depth.FILE:
            self._footprint.close()
        else:
            self._deeds_at_start = self._footprint.deeds
        slow = _SLOW_FOR_A_PROBE if self._assignment.probe else _SLOW_COLLECTION
        is_slow = self._now() - self._born >= slow
        is_worth_it = depth is Depth.START or (is_slow and session.items and self._is_sound)
        if depth in self._assignment.parks and is_worth_it:
            if obstacle := self._obstacle(session.config):
                self._channel.send(Unshared(depth, obstacle))
            else:
                self._park(depth, session)
                self._footprint.obstacle = ""  # What libraries do at a fork is no obstacle.
        if Depth.FILE not in self._assignment.parks:
            self._footprint.close()

    def _obstacle(self, config: pytest.Config) -> str | None:
        footprint, rules = self._footprint, self._assignment
        if rules.leading and footprint.asker:
            return f"{footprint.asker} tells the lead session from a worker's"
        if rules.leading and has_foreign_hooks(config, _FOR_NODES):
            return "a hook prepares the workers"
        if rules.leading and self._streams.has_drawn():
            return "random numbers are drawn"
        if hook := ending_of_the_project(config, rules.conventions):
            return f"{hook} would end more than once what has begun once"
        if internals.has_made_temporary_paths(config) or footprint.keeps_temporary_file():
            return "it has a temporary file or directory"
        if not footprint.obstacle and footprint.keeps_pid(config):
            return "its process id is kept"
        own = map(descriptors.identity_of, rules.workplace.captures)
        held = (f"{name} is open" for name in descriptors.unshareable({*footprint.inherited, *own}))
        return (
            footprint.obstacle
            or adapters.obstacle_to_hosting(config)
            or next(held, None)
            or fork_safety.obstacle_in_worker()
        )

    def _park(self, depth: Depth, session: pytest.Session) -> None:
        rules = self._assignment
        files = (rules.log, *rules.workplace.captures)
        log, out, err = map(descriptors.identity_of, files)
        on_disk = self._footprint.on_disk()
        slot = rules.slot if self._footprint.asker else None
        has_imported = self._footprint.has_imported and depth is Depth.START
        with Socket(socket.AF_UNIX) as connection:
            try:
                connection.setblocking(True)
                with short_path(rules.workplace.hosts) as address:
                    connection.connect(address)
                connection.sendall(to_line(Parked(rules.workplace.path, depth, slot, has_imported)))
                # Twice, so that the tests of this worker find no child that is not theirs.
                if pid := fork():
                    wait_for_own_fork(pid)
                    return
            except Exception:  # A suite may forbid connections. The run is only slower for that.
                return
            workplace = self._serve(connection, depth, session, on_disk)
        with open(workplace.assignment, "rb") as file:
            self._assignment = rules = from_json(Assignment, file.read())
        stdout, stderr = ((path, os.O_RDWR) for path in workplace.captures)
        descriptors.redirect(
            {log: (rules.log, os.O_WRONLY | os.O_APPEND), out: stdout, err: stderr}
        )
        self._footprint.inherited.update(filter(None, [descriptors.identity_of(rules.log)]))
        if rules.watch:
            gc.freeze()  # Or the session's end would go through all that the file has made.
        self._born = self._now()
        self._go_on_as(rules, session, depth)

    def _serve(
        self,
        connection: Socket,
        depth: Depth,
        session: pytest.Session,
        left: dict[str, object],
    ) -> Workplace:
        def objection() -> str:
            now = self._footprint.on_disk()
            return next((f"{path} has changed" for path in now if now[path] != left[path]), "")

        try:
            os.setsid()
            if fork():
                _exit(0)
            self._quick_exit.note_libraries()
            server = Server(connection)
            if depth is Depth.FILE:
                server.wait_for_request()  # Most never get one.
            watch_for_workers(session, self._assignment)
            if depth is Depth.START:
                gc.freeze()
            request = server.fork_on_request(objection)
        except BaseException:
            _exit(1)
        return Workplace(request.workplace)
