"""Puts a question to a checkout's `run_test.py`, in a throwaway process, and keeps the answer."""

import glob
import math
import os
import platform
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field
from hashlib import sha256
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.execution.limits import Phase
from testrunner.execution.pool import Pool
from testrunner.execution.processes.fork_client import Process, ServerKey
from testrunner.model.results import Ending
from testrunner.protocol.places import Workplace
from testrunner.protocol.with_script import SCRIPT, Answer, Question, fingerprint
from testrunner.support.codec import from_json, to_json
from testrunner.support.disk.cache import Cache
from testrunner.support.disk.files import make_ignored_directory
from testrunner.support.log_text import tail
from testrunner.support.records import frozen

_MOST_KEPT = 20
_SHELLS_OWN = ("_", "OLDPWD", "SHLVL")
_DEVICE_FILES = ("/dev/nvidia*", "/dev/dri/*")


@frozen
class _Kept:
    schema: int = 1
    answer: Answer = field(default_factory=Answer)


@frozen
class ScriptQuery:
    pool: Pool
    scratch: Path
    state: Path

    def kept(self, question: Question) -> Answer | None:
        """Return the last answer to the question, if all that the script looked at is unchanged."""
        answer = self._cache(question).load().answer
        if answer.inputs and all(fingerprint(p) == seen for p, seen in answer.inputs.items()):
            return answer
        return None

    def ask(self, question: Question, servers: Sequence[ServerKey]) -> Answer:
        """Ask in a fork of the first of the `servers`, which the run is going to need anyway."""
        for variables, layers in servers:
            self.pool.launcher.warm(variables, layers, 1)
        answer = None
        if servers:
            answer = self._ask_in(question, servers[0])[0]
        if answer is None:  # The script may set a variable before it imports torch.
            answer, process = self._ask_in(question, None)
            if answer is None:
                answer = Answer(f"it {Ending(process.exit_code)}\n{tail(process.log)}".strip())
        if answer.failure:
            script = os.path.relpath(os.path.join(question.root, SCRIPT))
            raise UsageError(
                self.pool.launcher.secrets.mask(
                    f"{script} cannot say what to run: {answer.failure}"
                )
                + "\nNothing was run. Mend that, or move the script away to go by stored lists"
            )
        if answer.inputs:
            self._keep(question, answer)
        return answer

    def _ask_in(
        self, question: Question, server: ServerKey | None
    ) -> tuple[Answer | None, Process]:
        launcher = self.pool.launcher
        workplace = Workplace(tempfile.mkdtemp(prefix="question-", dir=self.scratch))
        Path(workplace.question).write_text(to_json(question))
        log = f"{workplace.path}.log"
        Path(log).touch()
        variables, layers = server or ((), ())
        process = Process(workplace.path, log, variables, layers, must_be_cold=not server)
        limit = launcher.limits.of(Phase.IMPORT)
        deadline = launcher.now() + (limit or math.inf)

        def is_over() -> bool:
            is_overdue = process.pid is not None and launcher.now() > deadline
            return process.exit_code is not None or is_overdue or self.pool.interrupts.count > 0

        launcher.start(process)
        try:
            self.pool.turn_until(is_over)
        finally:
            if process.pid:
                launcher.kill(process)
        if self.pool.interrupts.is_overdue:
            raise TimeoutError("the deadline came before run_test.py had said which files to run")
        if self.pool.interrupts.count:
            raise KeyboardInterrupt
        if process.exit_code is None:
            return Answer(f"it has not answered in {limit:g} s (import_timeout)"), process
        if not os.path.exists(workplace.answer):
            return None, process
        answer = from_json(Answer, Path(workplace.answer).read_bytes())
        if answer.failure.startswith("it exits"):
            last_line = tail(log).strip().rpartition("\n")[2]
            answer = Answer(f"{answer.failure}: {last_line}")
        return answer, process

    def _cache(self, question: Question) -> Cache[_Kept]:
        environment = self.pool.launcher.interpreter.environment
        variables = sorted(pair for pair in environment.items() if pair[0] not in _SHELLS_OWN)
        devices = sorted(path for pattern in _DEVICE_FILES for path in glob.glob(pattern))
        machine = (sys.executable, sys.version, platform.node(), devices)
        key = to_json((question, variables, machine)).replace(to_json(str(self.scratch))[1:-1], "")
        return Cache(
            self.state / "answers" / f"{sha256(key.encode()).hexdigest()[:32]}.json", _Kept
        )

    def _keep(self, question: Question, answer: Answer) -> None:
        with suppress(OSError):
            make_ignored_directory(self.state)
            self._cache(question).save(_Kept(answer=answer))
            files = sorted((self.state / "answers").glob("*.json"), key=os.path.getmtime)
            for old in files[:-_MOST_KEPT]:
                old.unlink()
