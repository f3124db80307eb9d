"""Reports what goes wrong outside any test."""

import traceback
from dataclasses import replace
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.model import Outcome, Result
from testrunner.protocol.from_worker import Ended, FileSkipped, Finished, Halted, Problem
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_server import Depth
from testrunner.worker.channel import Channel
from testrunner.worker.lifetime import peak_memory
from testrunner.worker.options import Wrapper
from testrunner.worker.plugins import has_end_hooks
from testrunner.worker.results import failure_text, skip_reason


class _Failed(int):
    """Equal to pytest's exit code for failed tests, and told from it by identity."""


class ProblemsPlugin:
    def __init__(self, assignment: Assignment, channel: Channel) -> None:
        self._assignment = assignment
        self._channel = channel
        self._warnings = 0
        self.session_fixtures: dict[str, float] = {}
        self._session: pytest.Session | None = None
        self._status: int | None = None
        self._has_end_hooks = self._has_started = False

    def ending(self, exit_code: int) -> Ended:
        is_overruled = bool(self._session and self._session.exitstatus is not self._status)
        self._session = None
        facts = (self._has_end_hooks, is_overruled, self._has_started)
        ended = Ended(exit_code, self._warnings, peak_memory(), *facts)
        return replace(ended, session_fixtures=self.session_fixtures)

    def catch_up(self, session: pytest.Session, depth: Depth) -> None:
        self._has_started = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self) -> Wrapper:
        self._has_started = True
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        self._has_end_hooks = has_end_hooks(session.config, self._assignment.conventions)
        if self._has_end_hooks and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            self._session = session
            self._status = session.exitstatus = _Failed(session.exitstatus)
        yield

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if (
            isinstance(error := excinfo.value, pytest.exit.Exception)
            and not self._assignment.search
        ):
            self._channel.send(Halted(str(error.msg), is_failure=error.returncode != 0))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        outcome = yield
        # pytest exits with its usage code here, but a broken conftest is a failure.
        if outcome.excinfo and hasattr(error := outcome.excinfo[1], "path"):
            cause = error.__cause__ or error
            frames = traceback.extract_tb(cause.__traceback__)
            ours = [f for f in frames if not ("_pytest" in f.filename or "importlib" in f.filename)]
            lines = [*traceback.format_list(ours), *traceback.format_exception_only(cause)]
            self._channel.send(
                Problem(f"{error.path} failed to import:\n{''.join(lines).rstrip()}")
            )

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self._assignment.is_bare:
            # One worker stands for many files, so each has to be named.
            self._channel.send(Finished(Result(report.nodeid, Outcome.FAILED)))
        elif report.failed:
            is_alone = not self._assignment.unit.takes_imports
            subject = "" if is_alone else f"{report.nodeid} "
            text = f"{subject}could not be collected:\n{failure_text(report)}"
            if not self._assignment.is_joining:
                self._channel.send(Problem(text, is_import=is_alone))
        elif report.skipped and self._assignment.unit.takes_imports:
            self._channel.send(Notice(f"{report.nodeid} is skipped: {skip_reason(report)}"))
        elif report.skipped:
            self._channel.send(FileSkipped(skip_reason(report)))

    def pytest_internalerror(self, excrepr: Any) -> None:
        self._channel.send(Problem(f"pytest or a plugin failed:\n{excrepr}"))

    def pytest_warning_recorded(self) -> None:
        self._warnings += 1
