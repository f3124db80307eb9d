"""Attaches to each test what went to the worker's log while it ran.

Unless pytest captures at the descriptors, it misses what C++ code and child processes print.
PyTorch's `--capture=sys` is such a mode.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from testrunner.support.log_text import size_of, tail
from testrunner.worker.options import Wrapper
from testrunner.worker.results import LOG_SECTION


class UncapturedPlugin:
    def __init__(self, log: str) -> None:
        self._log = log

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if getattr(session.config.option, "capture", None) == "fd":
            session.config.pluginmanager.unregister(self)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        with self._watching(item, "setup"):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        with self._watching(item, "call"):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        with self._watching(item, "teardown"):
            yield

    @contextmanager
    def _watching(self, item: pytest.Item, phase: str) -> Iterator[None]:
        start = size_of(self._log)
        yield
        if size_of(self._log) > start:
            item.add_report_section(phase, LOG_SECTION, tail(self._log, start))
