"""Adjusts pytest's options to a session whose tests may crash, or run in other processes."""

import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from testrunner.protocol.to_worker import Assignment
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.session import adapters

_MARKERS = (
    "serial: run with no other worker beside it",
    "periodic: run in periodic jobs only",
    "multigpu: also belongs to jobs that take only multi-device tests",
)

# The controller does the work of these options, also where an ini file sets them.
_CONTROLLER_OPTIONS: dict[str, Any] = {
    "maxfail": 0,
    "lf": False,
    "continue_on_collection_errors": True,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
    "tx": [],
}
# A session of one file turns these options off, as they are about the whole suite.
_SUITE_OPTIONS = {
    "xmlpath": None,
    "cacheclear": False,
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "splits": None,
    "group": None,
}


class _WholePath(str):
    """A path with a bracket, which pytest would take for the start of a test's parameters."""

    def __str__(self) -> str:
        return self

    def partition(self, separator: str, /) -> tuple[str, str, str]:
        return (self, "", "") if separator == "[" else super().partition(separator)


class OptionsPlugin:
    def __init__(self, assignment: Assignment, path: Path | None) -> None:
        """`path` is that of the one file that the session is for, if it has just one."""
        self._assignment, self._path = assignment, path

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        options = early_config.known_args_namespace
        self._refusal = adapters.prepare_coverage(options, self._assignment)
        # Captured output must be where the controller can read it after a crash.
        if getattr(options, "capture", None) == "sys":
            options.capture = "tee-sys"
        paths = list(self._assignment.workplace.captures)

        def named_file(anonymous_file: Any, *args: Any, **kwargs: Any) -> Any:
            if paths:
                return open(paths.pop(0), "w+b", buffering=0)
            return anonymous_file(*args, **kwargs)

        with internals.patched(*internals.CAPTURE_FILE, lambda real: partial(named_file, real)):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        # This is raised only now, since a broken conftest is the more important news.
        if self._refusal:
            raise pytest.UsageError(self._refusal)
        rules = self._assignment
        _set_options(config, _CONTROLLER_OPTIONS)
        if keyword := rules.unit.launch.keyword:
            given = config.option.keyword.strip()
            config.option.keyword = f"({given}) and ({keyword})" if given else keyword
        if self._path:
            self._disable_suite_options(config)
        elif rules.startup.session and not rules.startup.session.is_first:
            _set_options(config, {"cacheclear": False, "log_file_mode": "a"})
            self._use_private_basetemp(config)
        adapters.adjust_options(config, rules)
        yield

    def _disable_suite_options(self, config: pytest.Config) -> None:
        _set_options(config, _SUITE_OPTIONS)
        self._use_private_basetemp(config)
        # Each rewrites a file that lists the whole suite, and workers would race to do it.
        config.pluginmanager.set_blocked("lfplugin")
        config.pluginmanager.set_blocked("nfplugin")

    def _use_private_basetemp(self, config: pytest.Config) -> None:
        """Gives this session a directory of its own in `--basetemp`, since pytest empties that."""
        if stated := getattr(config.option, "basetemp", None):
            os.makedirs(stated, exist_ok=True)
            own = os.path.basename(self._assignment.workplace.path)
            config.option.basetemp = os.path.join(stated, own)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        config = session.config
        if self._path and not self._assignment.unit.as_main:
            config.args = [str(self._path)]
        config.args = [_WholePath(a) if "[" in a and os.path.exists(a) else a for a in config.args]
        with ExitStack() as patches:
            if self._path:
                for place in internals.SCANNERS:
                    patches.enter_context(
                        internals.patched(
                            *place, lambda real: partial(self._scan_towards_file, real)
                        )
                    )
            yield

    def _scan_towards_file(self, scandir: Any, directory: Path, *args: Any, **kwargs: Any) -> Any:
        """Lists only the entry that leads to the file.

        pytest 8 and later would build a node for every entry of each directory above it.
        """
        entries = scandir(directory, *args, **kwargs)
        if not self._path or Path(directory) not in self._path.parents:
            return entries
        name = self._path.relative_to(directory).parts[0]
        return [entry for entry in entries if entry.name == name] or entries

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)


def _set_options(config: pytest.Config, values: dict[str, Any]) -> None:
    """Sets those of the options that this pytest and its plugins have."""
    vars(config.option).update({name: v for name, v in values.items() if name in config.option})
