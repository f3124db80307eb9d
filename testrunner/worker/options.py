"""Adjusts pytest for being one of many processes, any of which may crash."""

import os
import sys
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Depth
from testrunner.worker import adapters, children
from testrunner.worker import pytest_internals as internals

Wrapper = Generator[None, Any, None]

_MARKERS = (
    "serial: run with no other worker beside it",
    "periodic: run in periodic jobs only",
    "multigpu: also belongs to jobs that take only multi-device tests",
)

# These are the controller's, also where an ini file sets them.
_THE_CONTROLLERS: dict[str, Any] = {
    "maxfail": 0,
    "xmlpath": None,
    "lf": False,
    "continue_on_collection_errors": True,
    "numprocesses": None,
    "dist": "no",
    "distload": False,
    "tx": [],
}
# These need the whole suite in one session.
_ARRANGING = {
    "failedfirst": False,
    "newfirst": False,
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "splits": None,
    "group": None,
}
_THE_LEADS = {"max_warnings": sys.maxsize, "log_file_mode": "a", "no_header": True}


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
        if invoked := self._assignment.invoked:
            options.file_or_dir = list(invoked.anchors)
        else:
            options.file_or_dir = [*self._assignment.conftests.initial, *options.file_or_dir]
        self._refusal = adapters.prepare_coverage(options, self._assignment)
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
        if self._refusal:  # Only now, since a broken conftest is the more important news.
            raise pytest.UsageError(self._refusal)
        rules = self._assignment
        if rules.invoked:
            config.args = list(rules.invoked.args)
            config.option.file_or_dir = list(rules.invoked.typed)
        _set_options(config, _THE_CONTROLLERS)
        if keyword := rules.unit.launch.keyword:
            given = config.option.keyword.strip()
            config.option.keyword = f"({given}) and ({keyword})" if given else keyword
        if rules.task is not Task.LEAD:
            self._leave_alone_what_is_shared(config)
        adapters.adjust_options(config, rules)
        yield

    def catch_up(self, session: pytest.Session, depth: Depth) -> None:
        _set_options(session.config, _THE_CONTROLLERS)
        self._leave_alone_what_is_shared(session.config)
        internals.move_temporary_paths(session.config)

    def _leave_alone_what_is_shared(self, config: pytest.Config) -> None:
        rules, own = self._assignment, os.path.basename(self._assignment.workplace.path)
        _set_options(config, {"cacheclear": False, **(_THE_LEADS if rules.led else {})})
        # pytest empties this directory when it starts. Under xdist, its parent is the run's.
        stated = getattr(config.known_args_namespace, "basetemp", None)
        if shared := (rules.led and rules.led.basetemp) or stated:
            os.makedirs(shared, exist_ok=True)
            config.option.basetemp = os.path.join(shared, f"popen-gw{rules.slot}-{own}")
        if not rules.is_bare:
            _set_options(config, _ARRANGING)
            # Each rewrites a file that lists the whole suite, and workers would race to do it.
            config.pluginmanager.set_blocked("lfplugin")
            config.pluginmanager.set_blocked("nfplugin")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        config, rules = session.config, self._assignment
        if rules.led:
            children.forget_programs()  # The lead session answers for those of the start.
        if not (rules.search or rules.unit.as_main or rules.is_bare):
            config.args = list(self._paths)
        config.args = [_WholePath(a) if "[" in a and os.path.exists(a) else a for a in config.args]
        if rules.conftests.later:
            self._load_later_conftests(config)
        yield

    def _load_later_conftests(self, config: pytest.Config) -> None:
        """Under pytest, these see the tests of other directories too."""
        for file in self._paths:
            with suppress(Exception, pytest.skip.Exception):  # The collection meets it again.
                internals.load_conftest(config, Path(file))
        own, path = sys.modules.get("conftest"), list(sys.path)
        for file in self._assignment.conftests.later:
            internals.load_conftest(config, Path(file))
        # What this file imports by a bare name is still its own directory's.
        sys.path[:] = [*path, *(entry for entry in sys.path if entry not in path)]
        sys.modules.update({"conftest": own} if own else {})

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)


def _set_options(config: pytest.Config, values: dict[str, Any]) -> None:
    """Those that this pytest and its plugins have."""
    vars(config.option).update({name: v for name, v in values.items() if name in config.option})
