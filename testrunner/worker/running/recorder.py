"""Tells the controller when each test starts and how it ends."""

import faulthandler
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import F_OK, O_CREAT, O_WRONLY, _exit, access, close, getpid
from os import open as open_descriptor

import pytest

from testrunner.model.results import Ending, Outcome, Result
from testrunner.protocol.from_worker import Finished, Restart, Started
from testrunner.protocol.places import DUMP_SIGNAL
from testrunner.support.log_text import size_of
from testrunner.support.source.ownership import is_project_file
from testrunner.support.wording import clipped
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.devices import backend
from testrunner.worker.process import measuring
from testrunner.worker.process.clock import Clock
from testrunner.worker.running import combining
from testrunner.worker.selection.identity import id_of, is_renamed

_SIGNS_OF_A_CLOSED_FILE = ("I/O operation on closed file", "Bad file descriptor")
_MOST_OUTPUT = 4 * 2**20


def _is_skipped_by_declaration(item: pytest.Item) -> bool:
    owner = getattr(item, "cls", None)
    function = getattr(owner, getattr(item, "originalname", ""), None)
    return bool(getattr(function, "__unittest_skip__", False))


class RecorderPlugin:
    def __init__(self, current: Current, config: pytest.Config) -> None:
        self._current = current
        self._config = config
        self._assignment = current.assignment
        self._channel = current.channel
        self._stop_request = current.assignment.workplace.stop_request
        self.log = current.log
        self._reports: list[pytest.TestReport] = []
        self.failures = 0
        self.failed_reports = 0  # This includes the attempts that a plugin has discarded.
        self._start: float | None = None
        self._crash: tuple[Ending, str] | None = None
        self.log_offset = 0
        self.after_test: list[Callable[[pytest.Item], None]] = []
        self._seeds = current.seeds

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        # Isolation records a test from further out, since two processes have a part in it.
        if self._start is not None:
            yield
            return
        self._begin(item)
        outcome = yield
        self._end(item, is_whole=outcome.excinfo is None)

    @contextmanager
    def recording(self, item: pytest.Item) -> Iterator[None]:
        self._begin(item)
        try:
            yield
        except BaseException:
            self._end(item, is_whole=False)
            raise
        self._end(item, is_whole=True)

    def crashed(self, ending: Ending, output: str) -> None:
        """Note that the running test's isolated process has died."""
        self._crash = (ending, output)

    def _begin(self, item: pytest.Item) -> None:
        self._reports = []
        self._crash = None
        self.log_offset = size_of(self._assignment.log)
        self._channel.send(Started(id_of(item, self._assignment.unit), self.log_offset))
        if not DUMP_SIGNAL and self._assignment.timeout:
            faulthandler.dump_traceback_later(self._assignment.timeout, file=self.log)
        self._start = Clock.now()

    def _end(self, item: pytest.Item, is_whole: bool) -> None:
        seconds = round(Clock.now() - (self._start or 0.0), 6)
        self._start = None
        result = combining.combine(id_of(item, self._assignment.unit), self._reports, seconds)
        if self._crash:
            ending, output = self._crash
            message = f"its process {ending}"
            if ending.is_at_exit:
                message += " at exit"
            detail = "\n\n".join(part for part in (message, output, result.detail) if part)
            result = replace(result, outcome=Outcome.CRASHED, message=message, detail=detail)
            result = replace(result, ending=ending, fingerprint="", is_in_fixture=False)
        for listener in self.after_test:
            listener(item)
        if self._may_be_skipped_for_a_failure(item, result):
            reason = f"{result.id} has skipped itself after a failure in its process"
            self._channel.send(Restart(reason, repeats_test=True))
            self._current.stop(item.session, is_unfit=True)
            return
        # A test that ended the session has no result yet: the controller charges that to it.
        if is_whole or result.outcome.is_failure:
            self._channel.send(Finished(result))
        measuring.after_test(seconds, Clock.now)
        if result.outcome.is_failure:
            self.failures += 1
        is_at_limit = 0 < self._assignment.max_failures <= self.failures
        if is_at_limit:
            self._channel.send(Restart(None))  # The run goes on if the failures are excused.
        # An expected failure can ruin the device as well.
        may_have_harmed = result.outcome.is_failure or result.outcome is Outcome.XFAILED
        why_dead = self._why_unusable() if may_have_harmed else None
        if why_dead:
            self._channel.send(Restart(f"{result.id} {why_dead}"))
        if is_at_limit or why_dead or access(self._stop_request, F_OK):
            self._current.stop(item.session, is_unfit=bool(why_dead))

    def _may_be_skipped_for_a_failure(self, item: pytest.Item, result: Result) -> bool:
        """Whether the test may have skipped itself only because an earlier one failed.

        `run_test.py` goes on in a new process after any failure, and some classes count on that.
        `MultiProcContinuousTest` is one: it skips all its further tests.
        """
        assignment = self._assignment
        if result.outcome is not Outcome.SKIPPED or not assignment.conventions.runs_scripts:
            return False
        if assignment.probe or _is_skipped_by_declaration(item):
            return False
        usual = assignment.workplace.usual_skip(result.message)
        if not self.failures:
            close(open_descriptor(usual, O_CREAT | O_WRONLY, 0o600))
        return not access(usual, F_OK)

    def _why_unusable(self) -> str | None:
        # Once its file is closed, capturing fails in each phase, so that shows in the tear-down.
        teardowns = (str(r.longrepr) for r in self._reports if r.failed and r.when == "teardown")
        if any(sign in text for text in teardowns for sign in _SIGNS_OF_A_CLOSED_FILE):
            return "closed a file that pytest captures output in"
        return backend.why_dead(self._assignment.job.device_type)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        caller = getpid()
        outcome = yield
        if getpid() != caller:
            # The test forked and its child returned here, where it would run the rest again.
            error = outcome.excinfo[1] if outcome.excinfo else SystemExit(0)
            code = (error.code or 0) if isinstance(error, SystemExit) else 1
            _exit(code if isinstance(code, int) else 1)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[object]
    ) -> Wrapper:
        # Clip the captured output, since each report carries a copy to the log and out of a child.
        sections = internals.output_sections(item)
        sections[:] = [(*which, clipped(text, _MOST_OUTPUT)) for *which, text in sections]
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if call.excinfo and report.failed:
            report.fingerprint, report.place = combining.fingerprint(
                call.excinfo.value, self._is_own
            )
        if self._seeds and (report.failed or self._assignment.probe):
            report.seeds = self._seeds
        if is_renamed(item):
            report.is_renamed = True

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        """If no test is going to follow, what the wider tear-downs raise is this one's error."""
        failures = self.failures
        if any(report.failed for report in self._reports):
            failures += 1
        is_last = 0 < self._assignment.max_failures <= failures
        if nextitem and self._channel.is_ours and (is_last or item.session.shouldstop):
            internals.tear_down_until(item.session, None)

    def _is_own(self, file: str) -> bool:
        return is_project_file(file, self._assignment.rootdir)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed_reports += 1
        self._reports = combining.with_report(self._reports, report)
        if not combining.counts(report):
            internals.forget_failed_subtests(self._config)
