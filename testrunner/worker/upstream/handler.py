"""Has `run_test.py` run a file by its custom handler, and reads the results back.

Each pytest that the handler starts is watched by the plugin that `compare` uses. The handler's own
result decides, since the script retries failures, and may expect one.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from testrunner.events import Notice, UnitSelected
from testrunner.model.results import RETRIED, Outcome, Result
from testrunner.model.units import Handler
from testrunner.protocol import from_worker
from testrunner.protocol.places import Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.support.codec import from_line, to_json
from testrunner.support.log_text import size_of, tail
from testrunner.worker import reference
from testrunner.worker.process.channel import Channel
from testrunner.worker.upstream.script_import import Script

_WHOLE_FILE_TEST = "by_its_handler"  # The one test of a file whose handler starts no pytest.
_POLL_SECONDS = 0.5


def run(assignment: Assignment, handler: Handler, channel: Channel) -> None:
    if assignment.probe or not assignment.task.runs_tests:
        reason = "its tests are known only once its handler has run it"
        channel.send(from_worker.FileSkipped(reason))
        channel.send(from_worker.Ended(0))
        return
    _HandlerRun(assignment, handler, channel).run()


class _HandlerRun:
    def __init__(self, assignment: Assignment, handler: Handler, channel: Channel) -> None:
        self._assignment, self._handler, self._channel = assignment, handler, channel
        self._watched = Workplace(os.path.join(assignment.workplace.path, "watched"))

    def run(self) -> None:
        handler, watched = self._handler, self._watched
        os.mkdir(watched.path)
        Path(watched.channel).touch()
        assignment = replace(self._assignment, task=Task.REFERENCE, workplace=watched)
        Path(watched.assignment).write_text(to_json(assignment))
        users = os.environ.get("PYTEST_ADDOPTS", "")
        os.environ["PYTEST_ADDOPTS"] = users + reference.addopts_for(assignment, handler)
        threading.Thread(target=self._show_progress, daemon=True).start()
        self._script = Script(os.getcwd())
        words = [*self._script.words_for(handler.options), "--include", handler.name]
        self._script.run_main(words, allows_td=False, then=self._start)

    def _show_progress(self) -> None:
        """Reports progress, so that the timeout holds for each test and not for all together."""
        size = 0
        while True:
            time.sleep(_POLL_SECONDS)
            new_size = size_of(self._watched.channel)
            if new_size != size:
                size = new_size
                self._channel.send(from_worker.Progressed())

    def _start(self) -> NoReturn:
        try:
            has_passed = self._script.start(self._handler.name, self._script.options)
        except Exception:
            traceback.print_exc()
            has_passed = False
        sys.stdout.flush()
        self._report(has_passed)
        os._exit(0)

    def _report(self, has_passed: bool) -> None:
        unit, send = self._assignment.unit, self._channel.send
        attempts, unrun, has_met_pytest = self._attempts()
        results = [self._final_result(each, has_passed) for each in attempts.values()]
        if not has_passed and not any(result.outcome.is_failure for result in results):
            message = f"its handler in run_test.py has failed\n\n{tail(self._assignment.log)}"
            send(from_worker.Problem(message.strip()))
        elif not has_met_pytest:
            results.append(Result(f"{unit.file}::{_WHOLE_FILE_TEST}", Outcome.PASSED))
        tests = [result.id for result in results]
        if not has_passed:
            tests += unrun  # These get no result, and so become `not-run`.
        send(from_worker.Collected(tuple(tests)))
        send(UnitSelected(0, {}, ()))
        for result in results:
            send(from_worker.Started(result.id, 0))
            send(from_worker.Finished(result))
        has_failures = any(result.outcome.is_failure for result in results)
        send(from_worker.Ended(1 if has_failures else 0))

    def _attempts(self) -> tuple[dict[str, list[Result]], list[str], bool]:
        """Returns the attempts by test, the tests only collected, and whether any pytest ran."""
        attempts: dict[str, list[Result]] = {}
        collected: dict[str, None] = {}
        messages = list(self._messages())
        for message in messages:
            match message:
                case from_worker.Collected(tests):
                    collected.update(dict.fromkeys(map(self._own_id, tests)))
                case from_worker.Started(test_id):
                    test_id = self._own_id(test_id)
                    cause = "its process ended, or was ended"
                    crash = Result(test_id, Outcome.CRASHED, message=cause, detail=cause)
                    attempts.setdefault(test_id, []).append(crash)
                case from_worker.Finished(result) if "::" in result.id:
                    test_id = self._own_id(result.id)
                    attempts[test_id][-1] = replace(result, id=test_id)
                case from_worker.SecretsSet():
                    self._channel.send(message)
        return attempts, [test for test in collected if test not in attempts], bool(messages)

    def _messages(self) -> Iterator[from_worker.Message]:
        with open(self._watched.channel, "rb") as file:
            for line in file:
                if line.strip() and line.endswith(b"\n"):
                    yield from_line(line, from_worker.Message)

    def _final_result(self, attempts: list[Result], has_passed: bool) -> Result:
        last = attempts[-1]
        if not last.outcome.is_failure:
            if any(attempt.outcome.is_failure for attempt in attempts):
                self._channel.send(Notice(f"{last.id} failed, and passed run_test.py's retry"))
            return last
        if has_passed:
            return Result(last.id, Outcome.XFAILED, last.duration, "its handler accepts that")
        return replace(last, fingerprint=RETRIED)

    def _own_id(self, test_id: str) -> str:
        return self._handler.id_for(self._assignment.unit.file, test_id)
