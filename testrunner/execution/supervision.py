"""One worker as the controller sees it: its messages, its deadline, and ending it by force."""

import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path

from testrunner.events import UnitSelected
from testrunner.execution.accounting.public_log import PublicLog
from testrunner.execution.leases import Lease
from testrunner.execution.limits import Phase
from testrunner.execution.processes.fork_client import Process
from testrunner.execution.processes.launcher import Launcher
from testrunner.execution.processes.usage import Usage
from testrunner.model.results import Ending
from testrunner.protocol import from_worker, with_session
from testrunner.protocol.from_worker import Message
from testrunner.protocol.places import DUMP_SIGNAL
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.support.codec import from_line, to_json
from testrunner.support.disk.files import replacing
from testrunner.support.log_text import worker_output
from testrunner.support.system import SIGKILL

_STILL_RUNNING_EVERY = 60.0
_DUMP_SECONDS = 0.3
_WALK_SECONDS = 30.0  # The extra time that a proof gets to look at all objects.
_INTERRUPT_SECONDS = 1.5  # The time that fixtures get to be torn down after Ctrl-C.


class Worker:
    def __init__(
        self, launcher: Launcher, process: Process, assignment: Assignment, lease: Lease
    ) -> None:
        if process.may_host:
            assignment = assignment.with_fields(address=launcher.listener.address_for(process))
        self.process = process
        self.assignment = assignment
        self.lease = lease
        self.usage = Usage()
        self.is_over_memory = False
        self.import_seconds = 0.0
        self.phase = Phase.IMPORT
        self.timed_out = False
        self.interrupted = False
        self.debugged = self.is_at_prompt = False
        self._is_idle = False
        self._debugger_pid = 0
        self.is_done = False
        self._started_at: float | None = None
        self._reminders = 0
        self._phase_started_at = 0.0
        self._launcher = launcher
        self.file = assignment.unit.file
        self.is_alone = assignment.unit.serial and assignment.task.runs_tests
        self._test = ""
        self._is_first_test = False
        self._workplace = assignment.workplace
        self._log_offset = 0
        self._kill_steps: list[tuple[float, Callable[[Process], None]]] = []
        self._stale: from_worker.Stale | None = None
        self._partial = b""
        os.mkdir(process.workplace)
        Path(self._workplace.assignment).write_text(to_json(assignment))
        Path(process.log).write_bytes(b"")
        self._public_log = None
        if process.public_log:
            self._public_log = PublicLog(process.log, process.public_log, launcher.secrets)
        self._channel = open(self._workplace.channel, "w+b")  # noqa: SIM115
        launcher.start(process)

    @property
    def age(self) -> float:
        return 0.0 if self._started_at is None else self._launcher.now() - self._started_at

    @property
    def ending(self) -> Ending:
        timeout = self.limit if self.timed_out else None
        return Ending(self.process.exit_code, timeout, self.phase is Phase.EXIT)

    @property
    def seconds_in_phase(self) -> float:
        return 0.0 if self._started_at is None else self._launcher.now() - self._phase_started_at

    @property
    def limit(self) -> float | None:
        probe = self.assignment.probe
        is_victim = probe and self.phase is Phase.TEST and self._test == probe.victim
        if probe and is_victim and not (probe.proof and self._is_first_test):
            return probe.timeout
        is_waiting = self.debugged or self.is_at_prompt or self._is_idle
        if is_waiting:
            return None
        limit = self._launcher.limits.of(self.phase)
        if limit and probe and probe.proof:
            return limit + _WALK_SECONDS
        return limit

    @property
    def was_killed_by_others(self) -> bool:
        is_ours = self.timed_out or self.interrupted or self.process.lost_its_server
        return self.process.exit_code == -SIGKILL and not is_ours

    @property
    def wants_terminal(self) -> bool:
        return self.is_at_prompt and not self.assignment.has_terminal

    def lend(self, terminal: str | None) -> None:
        """Lend the named terminal to the worker.

        None takes it back. An empty name tells the worker that there is none.
        """
        if terminal is None:
            Path(self._workplace.terminal).unlink(missing_ok=True)
        else:
            if terminal:
                self.debugged = True
            with replacing(Path(self._workplace.terminal)) as file:
                file.write(terminal)

    def interrupt_debugger(self) -> None:
        self._launcher.signal(replace(self.process, pid=self._debugger_pid), signal.SIGINT)

    def measure(self, now: float) -> None:
        if self.process.pid and self.process.exit_code is None and not self.timed_out:
            self.usage.measure(self.process.pid, (self.process.log, *self._workplace.captures), now)

    def kill_for_memory(self) -> None:
        self.is_over_memory = True
        self._launcher.kill(self.process)

    def poll(self) -> Iterator[Message]:
        """Yield the new messages. After them, `is_done` says whether there will be more."""
        if self.process.refusal:
            yield from self.process.refusal
            self.process.exit_code = 0
            self.is_done = True
        if self.process.pid is None:
            return
        if self._started_at is None:
            self._started_at = self._phase_started_at = self._launcher.now()
        has_exited = self.process.exit_code is not None
        for message in self._read():
            if isinstance(message, from_worker.SecretsSet):
                self._launcher.secrets.learn(message.variables)
                continue
            # A slow test times out even if its result is read late, as when our output is blocked.
            if isinstance(message, from_worker.Finished) and self._times_out(
                message.result.duration
            ):
                self._phase_started_at = self._launcher.now() - message.result.duration
            # Whatever a test does once its time is up, it has timed out. And an import that
            # our own interrupt cut short is no fault of the file.
            is_cut_short = self.interrupted and isinstance(message, from_worker.Problem)
            if not (self.timed_out or is_cut_short or self._stale):
                self._track(message)
                yield message
        if self._public_log and has_exited:
            self._public_log.finish()
        elif self._public_log:
            self._public_log.update()
        if not has_exited:
            self._enforce_limits()
        elif self._stale and not self.interrupted:
            self._restart(self._stale)
        else:
            self.is_done = True

    def expect_work(self, phase: Phase) -> None:
        """Start timing a session again, which has had no limit while it waited for orders."""
        self._is_idle = False
        self._enter(phase)

    def request_stop(self) -> None:
        """Ask the worker to start no further test."""
        Path(self._workplace.stop_request).touch()

    def interrupt(self, at_once: bool) -> None:
        self.interrupted = True
        self.request_stop()
        if self.process.host and (self.process.pid is None or not self.assignment.task.runs_tests):
            return  # It would be the session that ends, and that is about to answer anyway.
        if self.process.pid is None:
            # Closing the launcher ends the server that it is waiting for.
            self.is_done = self.process.is_withdrawn = True
        elif at_once:
            self._kill_steps = [(0.0, self._launcher.kill)]
        elif not self._kill_steps:
            self._escalate(signal.SIGINT if os.name == "posix" else None, _INTERRUPT_SECONDS)

    def output(self) -> str:
        """What the worker printed since the running test began, or else since it did."""
        return worker_output(self._workplace.captures, self.process.log, self._log_offset)

    def reminder(self) -> tuple[float, bool] | None:
        """Now and then in a long phase, return its seconds and whether the worker is idle.

        An idle worker neither prints nor computes.
        """
        seconds = self.seconds_in_phase
        every = min(_STILL_RUNNING_EVERY, 0.6 * (self.limit or inf))
        reminded = self._reminders
        self._reminders = int(seconds // every)
        if self._reminders <= reminded or self.debugged or self.is_done:
            return None
        return round(seconds, 1), self._launcher.now() - self.usage.active_at > every / 2

    def close(self) -> None:
        """End what the worker left running, and remove its files."""
        self._channel.close()
        if not self.process.stayed:
            self._launcher.end(self.process)
        shutil.rmtree(self._workplace.path, ignore_errors=True)
        if self._public_log:
            with suppress(OSError):
                os.unlink(self.process.log)

    def _restart(self, stale: from_worker.Stale) -> None:
        """Start the process again, without the preloaded modules that were wrong for its file."""
        process = self.process
        process.layers = self._launcher.layers_after(stale, process.layers, self.file)
        process.pid = None
        process.exit_code = None
        process.forked = False
        self._stale = self._started_at = None
        os.truncate(process.log, 0)
        if self._public_log:
            self._public_log.start_again()
        self._launcher.start(process)

    def _read(self) -> Iterator[Message]:
        # Read only what is there now, so that a fast worker cannot starve the others.
        size = os.fstat(self._channel.fileno()).st_size
        while self._channel.tell() < size:
            self._partial += self._channel.readline()
            if self._partial.endswith(b"\n"):
                line, self._partial = self._partial, b""
                yield from_line(line, Message)

    def _track(self, message: Message) -> None:
        match message:
            case from_worker.Started(test_id, offset):
                self._is_first_test = not self._test
                self._test = test_id
                self._enter(Phase.TEST)
                self._log_offset = offset
            case UnitSelected():
                self.import_seconds = round(self.seconds_in_phase, 3)
                self._enter(Phase.BETWEEN)
            case from_worker.Finished() | from_worker.Checkpoint() | from_worker.Progressed():
                self._enter(Phase.BETWEEN)
            case from_worker.Ended(peak_memory=peak):
                self.usage.peak = max(self.usage.peak, peak)
                self._enter(Phase.EXIT)
            case from_worker.Debugging(is_at_prompt, pid):
                self.is_at_prompt = is_at_prompt
                self._debugger_pid = pid
                self.debugged |= self.assignment.has_terminal
            case with_session.Importing():
                self._is_idle = False
                self._enter(Phase.IMPORT)
            case with_session.Listening() | with_session.CollectionOver():
                self._is_idle = True
            case from_worker.Stale() if self.assignment.task is not Task.HOST:
                self._stale = message
            case from_worker.Imported(modules):
                self._launcher.imported[self.file] = modules
            case from_worker.Explanation(text):
                self._launcher.explain(text)

    def _enter(self, phase: Phase) -> None:
        self.phase = phase
        self._phase_started_at = self._launcher.now()

    def _enforce_limits(self) -> None:
        self._times_out(self.seconds_in_phase)
        while self._kill_steps and self._kill_steps[0][0] <= self._launcher.now():
            _, step = self._kill_steps.pop(0)
            step(self.process)

    def _times_out(self, seconds: float) -> bool:
        """If `seconds` are over the limit, begin to end the worker. Returns whether it did so."""
        if seconds <= (self.limit or inf) or self.timed_out or self.interrupted:
            return False
        self.timed_out = True
        self.request_stop()
        self._escalate(DUMP_SIGNAL, _DUMP_SECONDS)
        return True

    def _escalate(self, first: int | None, seconds: float) -> None:
        """Send `first` to the worker; after `seconds`, TERM and in the end KILL to its tree."""
        launcher = self._launcher
        then = self._launcher.now() + seconds
        if first:
            launcher.signal(self.process, first)
        self._kill_steps = [
            (then, launcher.end),
            (then + self._launcher.limits.grace, launcher.kill),
        ]
