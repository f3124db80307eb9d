"""A process forked from a worker to run one test or one class, and the worker's end of it.

The child runs a test when it is told to, and answers with pytest's reports. Plugins see those in
the worker, as if the test had run there.
"""

import atexit
import faulthandler
import gc
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import _exit, close, listdir
from typing import Any, NoReturn

import pytest

from testrunner.protocol.places import DUMP_SIGNAL
from testrunner.support.records import frozen
from testrunner.worker import pytest_internals as internals
from testrunner.worker.process import fork_safety
from testrunner.worker.process.fork import Fork
from testrunner.worker.process.forking import flush
from testrunner.worker.running import warning_records
from testrunner.worker.running.relay import plain, serialised

INTERRUPT = "KeyboardInterrupt"


@frozen
class Answer:
    reports: list[dict[str, Any]]
    warnings: list[Sequence[Any]]
    stop: str | None = None  # The test or a plugin asked for the session to end.
    exit_code: int | None = None  # The code that was given to `pytest.exit`.
    is_spent: bool = False  # The child will run no further test.
    is_done: bool = False  # It holds nothing any more, so its exit need not be waited for.
    obstacle: str | None = None  # It ran nothing, since the fork has broken something.


class Child(Fork):
    """The worker calls the public methods, and the private ones run in the child."""

    def __init__(
        self,
        items: Sequence[pytest.Item],
        prepare: Callable[[], None],
        is_spent: Callable[[pytest.Item, bool], bool],
        finalise: Callable[[], object] | None = None,
    ) -> None:
        """The child calls `prepare` first and `finalise` last.

        After each test, `is_spent` is given that test and whether it has passed.
        """
        super().__init__()
        if self.is_child:
            self._is_spent = is_spent
            self._finalise = finalise
            self._reports: list[dict[str, Any]] = []
            self._warnings: list[Sequence[Any]] = []
            with self.ending_on_error():
                self._run(items, prepare)

    def start_next(self) -> None:
        self.send(True)

    def answer(self, timeout: float | None = None) -> Answer | None:
        """Return the next answer, or None if the child died or was killed at `timeout`."""
        data = self.receive(timeout)
        return None if data is None else Answer(**data)

    def _run(self, items: Sequence[pytest.Item], prepare: Callable[[], None]) -> NoReturn:
        atexit._clear()  # The inherited handlers are the worker's to run.
        if obstacle := fork_safety.broken_device():
            self._send_answer(obstacle=obstacle)
        else:
            prepare()
            self._run_items(items)
            atexit._run_exitfuncs()
        flush()
        _exit(0)

    def _run_items(self, items: Sequence[pytest.Item]) -> None:
        session = items[0].session
        self._intercept(session.config)
        for item, following in zip(items, (*items[1:], None), strict=True):
            if not self.receive():
                break
            exit_code = None
            is_whole = False
            try:
                session.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                stop = session.shouldfail or session.shouldstop
                is_whole = True
            except KeyboardInterrupt:
                stop = INTERRUPT
            except pytest.exit.Exception as error:
                stop = error.msg or "Exit"
                exit_code = error.returncode
            has_passed = all(report.get("outcome") == "passed" for report in self._reports)
            is_spent = bool(stop or following is None or self._is_spent(item, has_passed))
            if is_spent and is_whole:
                self._end_as_a_session(item)
            is_done = len(items) == 1 and not stop and self._release_resources()
            reason = str(stop) if stop else None
            self._send_answer(stop=reason, exit_code=exit_code, is_spent=is_spent, is_done=is_done)
            if is_spent:
                break
        internals.tear_down_until(session, None)

    def _end_as_a_session(self, item: pytest.Item) -> None:
        """Tear everything down. What would fail as a session ends is an error of the last test."""

        def end() -> None:
            internals.tear_down_until(item.session, None)
            if self._finalise is not None:
                self._finalise()
            gc.collect()
            internals.raise_stray_errors(item.config)

        if (call := pytest.CallInfo.from_call(end, "teardown")).excinfo:
            report = item.ihook.pytest_runtest_makereport(item=item, call=call)
            item.ihook.pytest_runtest_logreport(report=report)

    def _release_resources(self) -> bool:
        """Do now the parts of exiting that the next test could notice, such as freeing a port.

        Return whether that was possible.
        """
        if len(listdir("/proc/self/task")) > 1:
            return False  # Another thread, perhaps a native one, may be using a descriptor.
        atexit._run_exitfuncs()
        flush()
        for descriptor in map(int, listdir("/proc/self/fd")):
            if descriptor > 2 and descriptor != self.writing:
                with suppress(OSError):
                    close(descriptor)
        return True

    def _intercept(self, config: pytest.Config) -> None:
        def keep_report(report: pytest.TestReport) -> None:
            self._reports.append(serialised(config, report))

        def keep_warning(warning_message: Any, **_: object) -> None:
            self._warnings.append(warning_records.as_data(warning_message))

        for ignored in (config.hook.pytest_runtest_logstart, config.hook.pytest_runtest_logfinish):
            internals.divert(ignored, lambda **_: [])
        internals.divert(config.hook.pytest_runtest_logreport, keep_report)
        internals.divert(config.hook.pytest_warning_recorded, keep_warning)

    def _send_answer(self, **details: Any) -> None:
        flush()
        self.send(vars(Answer(self._reports, plain(self._warnings), **plain(details))))
        self._reports = []
        self._warnings = []


def reports_of(answer: Answer, item: pytest.Item) -> list[pytest.TestReport]:
    read = item.config.hook.pytest_report_from_serializable
    return [read(config=item.config, data=data) for data in answer.reports]


def replay(answer: Answer, item: pytest.Item) -> None:
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in reports_of(answer, item):
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    for data in answer.warnings:
        warning_records.announce(hook, data, item.nodeid)


def forward_stack_dumps(child: Callable[[], Child | None], log: int) -> None:
    """Pass requests for a stack dump on to the running child, whose stack is what matters."""

    def forward(number: int, frame: object) -> None:
        if running := child():
            running.signal(number)

    if DUMP_SIGNAL:
        faulthandler.unregister(DUMP_SIGNAL)
        signal.signal(DUMP_SIGNAL, forward)
        faulthandler.register(DUMP_SIGNAL, log, chain=True)
