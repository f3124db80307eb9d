"""Records on what grounds a worker left tests out, so that `merge` can compare the shards."""

import sys
from hashlib import sha256
from typing import Any

import pytest

from testrunner.protocol.to_worker import Assignment
from testrunner.selection import Grounds
from testrunner.support.secrets import is_secret_name
from testrunner.worker import pytest_internals as internals

_PYTEST_OPTIONS = {"-k": "keyword", "-m": "markexpr", "--deselect": "deselect"}
_PLUGINS = "options of plugins"
_SLOW_LIST = "slow lists"
_IGNORED_GROUPS = ("reporting", "logging", "debugging", "distributed", "coverage")
_IGNORED_OPTIONS = ("file_or_dir", "inifilename", "rootdir", "confcutdir", "maxfail", "capture")


class GroundsPlugin:
    def __init__(self, assignment: Assignment) -> None:
        slow_tests = assignment.selection.slow_tests
        self._values = {_SLOW_LIST: _digest(slow_tests) if slow_tests else ""}
        self._by_pytest: set[pytest.Item] = set()

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__", "").startswith("pluggy"):
            caller = caller.f_back
        if caller.f_globals.get("__name__", "").startswith("_pytest."):
            self._by_pytest.update(items)

    def read_options(self, config: pytest.Config) -> None:
        values = {**self._values, _PLUGINS: _other_options(config)}
        for name, dest in _PYTEST_OPTIONS.items():
            # This has the options of the command line, `PYTEST_ADDOPTS` and the ini file alike.
            value = getattr(config.known_args_namespace, dest, None) or ""
            values[f"{name} options"] = value if isinstance(value, str) else " ".join(value)
        self._values = {name: value for name, value in values.items() if value}

    def grounds(self, deselected: set[pytest.Item], has_slow: bool, devices: int) -> Grounds:
        used = []
        if deselected & self._by_pytest:
            used += [f"{name} options" for name in _PYTEST_OPTIONS]
        if deselected - self._by_pytest:
            used.append(_PLUGINS)
        if has_slow:
            used.append(_SLOW_LIST)
        return Grounds(self._values, tuple(used), devices)


def _other_options(config: pytest.Config) -> str:
    """Names the other options that were given, since a plugin may deselect tests by them.

    Any value may be a secret, so at most a few bits of it are kept.
    """
    parser: Any = internals.argument_parser(config)
    actions = {}
    for group in parser._action_groups:
        if not any(word in str(group.title).lower() for word in _IGNORED_GROUPS):
            actions.update({action.dest: action for action in group._group_actions})
    skipped = (*_IGNORED_OPTIONS, *_PYTEST_OPTIONS.values())
    words = []
    for dest, action in sorted(actions.items()):
        value = repr(getattr(config.option, dest, action.default))
        if dest not in skipped and value not in (repr(action.default), "None", "False"):
            digest = _digest(value.replace(str(config.rootpath), ""))
            words.append(dest if is_secret_name(dest) else f"{dest}#{digest}")
    return " ".join(words)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:4]
