"""Attaches to each test what went to the worker's log while it ran.

Unless pytest captures at the descriptors, it misses what C++ code and child processes print.
PyTorch's `--capture=sys` is such a mode.
"""

import pytest

from testrunner.support.log_text import size_of, tail
from testrunner.worker.current import Wrapper
from testrunner.worker.running.combining import LOG_SECTION


def _watching(phase: str) -> object:
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def hook(self: "UncapturedPlugin", item: pytest.Item) -> Wrapper:
        start = size_of(self._log)
        yield
        if size_of(self._log) > start:
            item.add_report_section(phase, LOG_SECTION, tail(self._log, start))

    return hook


class UncapturedPlugin:
    def __init__(self, log: str) -> None:
        self._log = log

    pytest_runtest_setup = _watching("setup")
    pytest_runtest_call = _watching("call")
    pytest_runtest_teardown = _watching("teardown")
