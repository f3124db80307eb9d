"""Reports what goes wrong outside any test."""

import traceback
from typing import Any

import pytest

from testrunner.protocol import FileSkipped, Problem
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.results import failure_text, skip_reason


class ProblemsPlugin:
    def __init__(self, channel: Channel) -> None:
        self.warnings = 0
        self._channel = channel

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
        if report.failed:
            self._channel.send(Problem(f"could not be collected:\n{failure_text(report)}"))
        elif report.skipped:
            self._channel.send(FileSkipped(skip_reason(report)))

    def pytest_internalerror(self, excrepr: Any) -> None:
        self._channel.send(Problem(f"pytest or a plugin failed:\n{excrepr}"))

    def pytest_warning_recorded(self) -> None:
        self.warnings += 1
