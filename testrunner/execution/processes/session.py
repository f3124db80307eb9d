"""One pytest session of a plain suite, as the controller sees it: its state, and its orders."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from testrunner.events import Notice, SuiteCollected
from testrunner.execution.accounting import endings
from testrunner.execution.limits import Phase
from testrunner.execution.processes.fork_client import ForkServer, Process
from testrunner.execution.processes.kill_pipe import KillPipe
from testrunner.execution.processes.launcher import Launcher
from testrunner.execution.supervision import Worker
from testrunner.protocol import from_worker, with_session
from testrunner.protocol.from_worker import Ended, Halted, Message, Problem, Rejected
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_session import Collect, Conclude, HandOver, Picks
from testrunner.support.log_text import tail

_MOST_SUMMARY = 4 * 2**20


@dataclass(eq=False)
class Order:
    """A request that a session provide a worker's process."""

    process: Process
    rules: Assignment
    picks: Picks | None  # The files that its session must have imported.
    attempts: int = 0

    @property
    def is_trial(self) -> bool:
        return self.rules.task.runs_tests and not self.rules.relay


class Session:
    def __init__(self, launcher: Launcher, worker: Worker) -> None:
        assert worker.assignment.startup.session
        self._launcher = launcher
        self.worker = worker
        self.rules = worker.assignment.startup.session
        self.name = os.path.basename(worker.process.workplace)
        self.picks = self.rules.picks
        self.waits_for_picks = self.rules.waits_for_picks
        # The messages that it has sent.
        self.configured: with_session.Configured | None = None
        self.settled: with_session.SessionConfigured | None = None
        self.found: with_session.Found | None = None
        self.ordered: with_session.CollectionOver | None = None
        self.collected: SuiteCollected | None = None
        self.coverage: with_session.CoverageLeft | None = None
        self.ended: Ended | None = None
        self.stale: from_worker.Stale | None = None
        self.importing = self.summary = ""
        self.complaints: list[Problem | Rejected | Halted] = []
        self._summary_offset: int | None = None
        # Its state.
        self.serving: Order | None = None
        self.has_served_run = False  # It has served more than trials.
        # Tests have run in its own process, or in a fork that has been kept.
        self.has_run_tests = False
        self.is_spent = self.is_ending = False
        self.can_try = True  # A fork of it is as it was before any failure.
        self._kept_pid: int | None = None  # A kept fork, which is to go on as the session.
        self._kill_pipes: dict[int, KillPipe] = {}

    @property
    def server(self) -> ForkServer | None:
        return self.worker.process.as_host

    @property
    def is_listening(self) -> bool:
        """Whether it has nothing to do but wait for the next order."""
        is_waiting = self.ordered or (self.waits_for_picks and self.found)
        return bool(is_waiting and self.server and not (self.serving or self.is_ending))

    @property
    def has_concluded(self) -> bool:
        return bool(self.ended and self._summary_offset is not None)

    @property
    def was_killed(self) -> bool:
        """Whether it was killed or interrupted, in which case a new session may get further."""
        is_interrupted = not self.ended or self.ended.exit_code == endings.PYTEST_INTERRUPTED
        return is_interrupted and not (self.complaints or self.worker.timed_out)

    def handle_messages(self, messages: Iterable[Message]) -> None:
        for message in messages:
            match message:
                case with_session.Configured():
                    self.configured = message
                case with_session.Importing(path):
                    self.importing = path
                case with_session.SessionConfigured():
                    self.settled = message
                case with_session.Found():
                    self.found = message
                case with_session.CollectionOver():
                    self.ordered = message
                case SuiteCollected():
                    self.collected = message
                case with_session.CoverageLeft():
                    self.coverage = message
                case with_session.Concluding(offset):
                    self._summary_offset = offset
                case from_worker.Problem() | from_worker.Rejected() | from_worker.Halted():
                    self.complaints.append(message)
                case from_worker.Ended():
                    self.ended = message
                case from_worker.Stale():
                    self.stale = message
                case Notice(text):
                    self._launcher.notify(text)

    def suits(self, order: Order) -> bool:
        if not (self.waits_for_picks or self.picks == order.picks):
            return False
        if order.rules.separation.is_in_place:
            # One test on trial takes the session as it is. A whole run needs it unused.
            is_single = len(order.rules.unit.tests or ()) == 1 and order.rules.probe
            return not self.is_spent and bool(is_single or not self.has_run_tests)
        if order.is_trial:
            return self.can_try and not self.is_spent
        return not (self.is_spent and order.rules.task.runs_tests)

    def collect(self, picks: Picks | None) -> None:
        assert self.server
        self.picks = picks
        self.waits_for_picks = False
        self.server.send(Collect(picks))
        self.worker.expect_work(Phase.IMPORT)

    def serve(self, order: Order) -> None:
        assert self.server
        if order.rules.relay or order.rules.separation.is_in_place:
            self._hand_over()
        if order.rules.relay:
            self.has_served_run = True
        self.serving = order
        order.process.host = self.name
        self.server.fork(order.process)

    def end(self, order: Conclude) -> None:
        assert self.server
        self._hand_over()
        self.is_ending = True
        self.server.send(order)
        self.worker.expect_work(Phase.BETWEEN)

    def poll(self) -> Order | None:
        """Follow the process that it is serving. Returns an order that it has declined."""
        if not self.server:
            return None
        if self.server.failure:
            self._launcher.listener.ignore(self.server)
        for process, reason in self.server.take_declined():
            if self.serving and process is self.serving.process:
                self.can_try = False
                return self._take_back_order()
            self._launcher.explain(f"a worker gets a session of its own, since {reason}")
            process.start_by = None
            self._launcher.start(process)
        if self.serving:
            self._follow(self.serving.process)
        return None

    def close(self) -> Order | None:
        """Clean up after its process has gone. Returns an order that it has not begun."""
        if self._summary_offset:
            self.summary = tail(self.worker.process.log, self._summary_offset, _MOST_SUMMARY)
        for kill_pipe in self._kill_pipes.values():
            kill_pipe.release()
        if not self.server:
            return None
        self.server.drain()
        process = self.serving.process if self.serving else None
        if process and process.is_in_place and process.exit_code is None:
            process.exit_code = self.worker.process.exit_code
        for unstarted in self._launcher.listener.dismiss(self.server):
            if unstarted is not process:  # It is a slot's session, which will be asked for again.
                unstarted.refusal = (from_worker.Progressed(),)
        return self._take_back_order() if process and process.pid is None else None

    def failure(self) -> tuple[Message, ...]:
        """Why it has ended before it could run a test, as a worker would have said it."""
        worker = self.worker
        code = self.ended.exit_code if self.ended else None
        if self.complaints:
            return (*self.complaints, Ended(code or endings.PYTEST_INTERRUPTED))
        if code == endings.PYTEST_USAGE:
            return Rejected(endings.usage_error(worker) or worker.output()), Ended(code)
        return Problem(self.describe_ending()), Ended(endings.PYTEST_FAILED)

    def problems(self) -> list[str]:
        """What has gone wrong after its last order."""
        texts = [each.text for each in self.complaints if isinstance(each, Problem)]
        has_ended_well = self.has_concluded and not self.worker.process.exit_code
        if texts or has_ended_well or self.worker.interrupted:
            return texts
        return [self.describe_ending()]

    def describe_ending(self, memory_death: str = "") -> str:
        if self.ended and not self.worker.process.exit_code:
            text = f"pytest ended early, with exit code {self.ended.exit_code}"
        else:
            text = endings.bad_exit(self.worker, memory_death, ())
        return endings.with_output(text, self.worker)

    def _follow(self, process: Process) -> None:
        if process.pid and not process.is_in_place and process.pid not in self._kill_pipes:
            self._kill_pipes[process.pid] = KillPipe(process.pid)
        if process.exit_code is None:
            return
        self.serving = None
        stayed = process.stayed
        if stayed and stayed.has_run_tests:
            self.has_run_tests = True
            self.is_spent |= stayed.is_spent
            if stayed.is_tainted:
                self.can_try = False
            if not process.is_in_place:
                self._kept_pid = process.pid
        for pid in self._kill_pipes.keys() - {self._kept_pid, self.worker.process.pid}:
            self._kill_pipes.pop(pid).release()

    def _hand_over(self) -> None:
        if self._kept_pid and self.server:
            self._launcher.adopt(self.worker.process, self._kept_pid)
            self.server.send(HandOver())
            self._kept_pid = None

    def _take_back_order(self) -> Order | None:
        order, self.serving = self.serving, None
        if order:
            order.process.host = ""
        return order
