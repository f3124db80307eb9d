"""Reports what goes wrong outside any test."""

import traceback
from typing import Any

import pytest

from testrunner.protocol.from_worker import Ended, Halted, Problem
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.process.lifetime import peak_memory
from testrunner.worker.session.plugins import has_end_hooks


class _Failed(int):
    """Equals pytest's exit code for failed tests, but its identity shows if a hook has set that."""


class ProblemsPlugin:
    def __init__(self, current: Current) -> None:
        self._channel, self._conventions = current.channel, current.start.conventions
        self.warnings = 0  # Counted since the last `Ended` message.
        self._session: pytest.Session | None = None
        self._status: int | None = None
        self._has_end_hooks = False

    def ending(self, exit_code: int) -> Ended:
        is_overruled = bool(self._session and self._session.exitstatus is not self._status)
        warnings = self.warnings
        self.warnings = 0
        self._session = None
        return Ended(exit_code, warnings, peak_memory(), self._has_end_hooks, is_overruled)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        self._has_end_hooks = has_end_hooks(session.config, self._conventions)
        if self._has_end_hooks and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            self._session = session
            self._status = _Failed(session.exitstatus)
            session.exitstatus = self._status
        yield

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(error := excinfo.value, pytest.exit.Exception):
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

    def pytest_internalerror(self, excrepr: Any) -> None:
        self._channel.send(Problem(f"pytest or a plugin failed:\n{excrepr}"))

    def pytest_warning_recorded(self) -> None:
        self.warnings += 1
