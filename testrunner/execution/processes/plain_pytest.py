"""A real pytest process, which nothing of the pool's has started or set up."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner.execution.limits import Limits, Phase
from testrunner.execution.processes.descendants import Descendants
from testrunner.execution.processes.interpreter import Interpreter
from testrunner.execution.processes.interrupts import Interrupts
from testrunner.model.results import Ending, Outcome, Result
from testrunner.protocol import from_worker
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_session import Configured
from testrunner.support.codec import from_line, to_json

_TICK = 0.025
_PLUGIN = "testrunner.worker.reference"
_GOING_ON = ("--maxfail=0", "--continue-on-collection-errors")


@dataclass
class PytestRun:
    """What a run of plain pytest has found. Each id begins with the whole path of its file."""

    exit_code: int = 0
    inifile: str | None = None
    collected: dict[str, None] = field(default_factory=dict)
    results: dict[str, Result] = field(default_factory=dict)
    broken: set[str] = field(default_factory=set)  # The paths that it could not collect.
    # The secret variables that the suite has set.
    secrets: dict[str, str] = field(default_factory=dict)
    halted: str | None = None  # The reason that a call of `pytest.exit` gave.

    @property
    def unrun(self) -> list[str]:
        return [test for test in self.collected if test not in self.results]


@dataclass
class PlainPytest:
    python: Interpreter
    assignment: Assignment
    limits: Limits
    interrupts: Interrupts

    def run(self, words: Sequence[str]) -> PytestRun:
        """Run pytest with these words. The exit code is that of the first process.

        If pytest stops early at a failure, a crash or a broken file, a further process takes the
        tests that are left, so that they can be compared too.
        """
        run = PytestRun()
        run.exit_code = self._process(words, run)
        while run.exit_code and run.halted is None and (run.unrun or run.broken):
            done = len(run.results)
            self._process([*words, *_GOING_ON], run)
            if len(run.results) == done or not run.unrun:
                break
        return run

    def _process(self, words: Sequence[str], run: PytestRun) -> int:
        workplace = self.assignment.workplace
        unit = self.assignment.unit
        assignment = replace(self.assignment, unit=replace(unit, avoided=tuple(run.results)))
        Path(workplace.assignment).write_text(to_json(assignment))
        Path(workplace.channel).write_bytes(b"")
        ours = ["-p", _PLUGIN, f"--testrunner-assignment={workplace.assignment}"]
        descendants = Descendants(self.limits.grace)
        with open(assignment.log, "ab") as log:
            process = subprocess.Popen(
                [sys.executable, *self.python.flags, "-m", "pytest", *ours, *words],
                env=self.python.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        running: set[str] = set()
        try:
            for message in self._messages(process, running):
                _take(message, run, running)
        finally:
            has_hung = process.poll() is None
            if has_hung:
                self._ask_to_end(process)
            descendants.end_all({process.pid})
            process.kill()
            exit_code = process.wait()
        ending = Ending(exit_code, self.limits.test_timeout if has_hung else None)
        for test in running:
            outcome = Outcome.TIMEOUT if has_hung else Outcome.CRASHED
            run.results[test] = Result(test, outcome, message=f"pytest {ending}", ending=ending)
        return exit_code

    def _ask_to_end(self, process: "subprocess.Popen[bytes]") -> None:
        """Send SIGINT, unless Ctrl-C has reached pytest already, so that it tears fixtures down."""
        if os.name == "posix" and not self.interrupts.reason.endswith("SIGINT"):
            process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(self.limits.grace)

    def _messages(
        self, process: "subprocess.Popen[bytes]", running: set[str]
    ) -> Iterator[from_worker.Message]:
        """Yield messages until pytest has ended, or has been silent for longer than the limits."""
        partial = b""
        last_heard = time.monotonic()
        with open(self.assignment.workplace.channel, "rb") as channel:
            while True:
                has_ended = process.poll() is not None
                if news := channel.read():
                    last_heard = time.monotonic()
                *lines, partial = (partial + news).split(b"\n")
                yield from (from_line(line, from_worker.Message) for line in lines if line)
                if self.interrupts.count:
                    raise KeyboardInterrupt
                limit = self.limits.of(Phase.TEST if running else Phase.IMPORT)
                if has_ended or (limit and time.monotonic() - last_heard > limit):
                    return
                time.sleep(_TICK)


def _take(message: from_worker.Message, run: PytestRun, running: set[str]) -> None:
    match message:
        case Configured(inifile=inifile):
            run.inifile = inifile
        case from_worker.Collected(tests):
            run.collected.update(dict.fromkeys(tests))
        case from_worker.Started(test_id):
            running.add(test_id)
        case from_worker.Finished(result) if result.id in running:
            running.remove(result.id)
            run.results[result.id] = replace(result, detail="")
        case from_worker.Finished(result) if "::" not in result.id:
            run.broken.add(result.id)
        case from_worker.SecretsSet(variables):
            run.secrets.update(variables)
        case from_worker.Halted(reason):
            run.halted = reason
