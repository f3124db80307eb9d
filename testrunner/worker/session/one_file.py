"""A session that is for one assignment, as each file of a PyTorch checkout has.

If its file is slow to collect, it leaves a copy of itself behind as a host. Workers that join it,
take over after a crash or try a failure again are forked from that.
"""

import gc
import os
from os import _exit

import pytest

from testrunner.protocol.from_worker import Explanation
from testrunner.protocol.places import Address
from testrunner.protocol.to_worker import Task
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, read_assignment
from testrunner.worker.process import fork_safety
from testrunner.worker.process.children import wait_for_own_fork
from testrunner.worker.process.clock import Clock
from testrunner.worker.process.forking import Server, fork
from testrunner.worker.process.lifetime import die_with_parent, temporary_directories
from testrunner.worker.process.quick_exit import QuickExit
from testrunner.worker.process.uses import USES
from testrunner.worker.running.worker import Worker

# A file that is collected sooner is not worth a host's memory.
_SLOW_COLLECTION = 1.0
_SLOW_FOR_A_PROBE = 0.25  # A probe is seldom the last, so a host pays off sooner.


class OneFilePlugin:
    def __init__(self, current: Current, worker: Worker, quick_exit: QuickExit | None) -> None:
        """A session without `quick_exit` has started cold, and leaves no host."""
        self._current, self._worker, self._quick_exit = current, worker, quick_exit
        self._started = Clock.now()
        self._temporary = temporary_directories()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        current, worker = self._current, self._worker
        if current.start.task is Task.INQUIRE:
            return None
        if self._quick_exit and (address := self._address_if_worth_it(session)):
            if obstacle := self._obstacle(session):
                file = current.start.unit.file
                current.channel.send(Explanation(f"{file} is not shared, since {obstacle}"))
            else:
                self._leave_host(session, address, self._quick_exit)
        items = worker.announce().items
        if items and current.assignment.task.runs_tests:
            worker.prepare(session, items)
            with worker.watching(session):
                try:
                    worker.run(items)
                finally:
                    # After an early stop, pytest would do this where an error takes it down.
                    for problem in worker.tear_down(session, None):
                        current.channel.send(problem)
                    worker.state.show_all_leaks()
        return True

    def _address_if_worth_it(self, session: pytest.Session) -> Address | None:
        rules = self._current.start
        files = self._worker.selector.collection.files.values()
        slow = _SLOW_FOR_A_PROBE if rules.probe else _SLOW_COLLECTION
        is_sound = session.items and not any(file.problems for file in files)
        return rules.startup.address if is_sound and Clock.now() - self._started >= slow else None

    def _obstacle(self, session: pytest.Session) -> str | None:
        is_new = temporary_directories() - self._temporary
        if is_new or internals.has_made_temporary_paths(session.config):
            return "it has a temporary directory, which its first worker would remove"
        if fork_safety.is_pid_kept(self._current.start.rootdir):
            return "its process id is kept"
        return fork_safety.obstacle_in_session(self._current.own_files())

    def _leave_host(self, session: pytest.Session, address: Address, quick_exit: QuickExit) -> None:
        """Forks the host. It returns in this process, and in each worker that the host forks."""
        try:
            server = Server.connect(address)
            # Fork twice, so that the tests of this worker find no child that is not theirs.
            if pid := fork():
                wait_for_own_fork(pid)
                server.connection.close()
                return
        except OSError:  # Without a host the run is only slower.
            return
        try:
            os.setsid()
            if fork():
                _exit(0)
            quick_exit.note_libraries()
            server.wait_for_order()  # Most hosts never get one.
            self._worker.prepare(session, [])
            request = server.fork_on_request()
        except BaseException:
            _exit(1)
        die_with_parent()
        rules = read_assignment(request.workplace)
        self._current.move_to(rules)
        self._current.become_worker()
        USES.begin(rules)
        # Otherwise the session's end would scan all the objects that the file has made.
        gc.freeze()
