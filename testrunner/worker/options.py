"""Adjusts pytest for being one of many processes, any of which may crash."""

import os
from collections.abc import Generator
from functools import partial
from typing import Any

import pytest

from testrunner.protocol import Assignment
from testrunner.worker import pytest_internals as internals

Wrapper = Generator[None, Any, None]

_MARKERS = (
    "serial: run with no other worker beside it",
    "periodic: run in periodic jobs only",
    "multigpu: also belongs to jobs that take only multi-device tests",
)

# These are the controller's, also where an ini file sets them.
_NEUTRAL_OPTIONS = {
    "maxfail": 0,
    "xmlpath": None,
    "lf": False,
    "cacheclear": False,
    "stepwise": False,
    "stepwise_skip": False,
    "continue_on_collection_errors": True,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
}


class _WholePath(str):
    """pytest takes the first bracket of an argument for the start of a test's parameters."""

    def __str__(self) -> str:
        return self

    def partition(self, separator: str, /) -> tuple[str, str, str]:
        return (self, "", "") if separator == "[" else super().partition(separator)


class OptionsPlugin:
    def __init__(self, assignment: Assignment, paths: list[str]) -> None:
        self._assignment = assignment
        self._paths = paths

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        options = early_config.known_args_namespace
        options.file_or_dir = [*self._assignment.conftest_directories, *options.file_or_dir]
        if getattr(options, "cov_source", None) and not options.no_cov:
            raise pytest.UsageError(
                "with --cov, each worker would overwrite the others' data; "
                "pass --no-cov, and --coverage to measure"
            )
        # Captured output must be where the controller can read it after a crash.
        if getattr(options, "capture", None) == "sys":
            options.capture = "tee-sys"
        paths = list(self._assignment.workplace.captures)

        def named_file(anonymous_file: Any, *args: Any, **kwargs: Any) -> Any:
            return (
                open(paths.pop(0), "w+b", buffering=0) if paths else anonymous_file(*args, **kwargs)
            )

        with internals.patched(*internals.CAPTURE_FILE, lambda real: partial(named_file, real)):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        rules = self._assignment
        if not (rules.search or rules.unit.as_main or rules.is_bare):
            # Or a path in the ini file's `addopts` would be run by every worker.
            config.args = list(self._paths)
        config.args = [_WholePath(a) if "[" in a and os.path.exists(a) else a for a in config.args]
        for name, value in _NEUTRAL_OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        if keyword := self._assignment.unit.launch.keyword:
            given = config.option.keyword.strip()
            config.option.keyword = f"({given}) and ({keyword})" if given else keyword
        if shared := getattr(config.option, "basetemp", None):
            # pytest empties this directory when it starts.
            os.makedirs(shared, exist_ok=True)
            config.option.basetemp = os.path.join(
                shared, os.path.basename(self._assignment.workplace.path)
            )
        # Each rewrites a file that lists the whole suite, and workers would race to do it.
        config.pluginmanager.set_blocked("lfplugin")
        config.pluginmanager.set_blocked("nfplugin")
        yield

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)
