"""Records on what grounds a worker left tests out, so that `merge` can compare the shards."""

import sys
from hashlib import sha256
from typing import Any

import pytest

from testrunner.model import Grounds
from testrunner.protocol.to_worker import Assignment
from testrunner.support.secrets import is_secret_name
from testrunner.worker import pytest_internals as internals

_PYTESTS = {"-k": "keyword", "-m": "markexpr", "--deselect": "deselect"}
_PLUGINS, _SLOW_LIST = "options of plugins", "slow lists"
_IDLE_GROUPS = ("reporting", "logging", "debugging", "distributed", "coverage")
_IDLE = ("file_or_dir", "inifilename", "rootdir", "confcutdir", "maxfail", "capture")


class GroundsPlugin:
    def __init__(self, assignment: Assignment) -> None:
        self._values = {
            _SLOW_LIST: _digest(assignment.selection.slow_tests)
            * bool(assignment.selection.slow_tests)
        }
        self._by_pytest: set[pytest.Item] = set()

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__", "").startswith("pluggy"):
            caller = caller.f_back
        if caller.f_globals.get("__name__", "").startswith("_pytest."):
            self._by_pytest.update(items)

    def read_options(self, config: pytest.Config) -> None:
        values = {**self._values, _PLUGINS: _other_options(config)}
        for name, dest in _PYTESTS.items():
            # From the command line, `PYTEST_ADDOPTS` and the ini file alike.
            value = getattr(config.known_args_namespace, dest, None) or ""
            values[f"{name} options"] = value if isinstance(value, str) else " ".join(value)
        self._values = {name: value for name, value in values.items() if value}

    def grounds(self, deselected: set[pytest.Item], has_slow: bool, devices: int) -> Grounds:
        used = []
        if deselected & self._by_pytest:
            used += [f"{name} options" for name in _PYTESTS]
        if deselected - self._by_pytest:
            used.append(_PLUGINS)
        if has_slow:
            used.append(_SLOW_LIST)
        return Grounds(self._values, tuple(used), devices)


def _other_options(config: pytest.Config) -> str:
    """Those that were given. Any value may be a secret, so at most a few bits of it are kept."""
    parser: Any = internals.argument_parser(config)
    groups = (
        g for g in parser._action_groups if not any(w in str(g.title).lower() for w in _IDLE_GROUPS)
    )
    actions = {action.dest: action for group in groups for action in group._group_actions}
    skipped, words = (*_IDLE, *_PYTESTS.values()), []
    for dest, action in sorted(actions.items()):
        value = repr(getattr(config.option, dest, action.default))
        if dest not in skipped and value not in (repr(action.default), "None", "False"):
            digest = _digest(value.replace(str(config.rootpath), ""))
            words.append(dest if is_secret_name(dest) else f"{dest}#{digest}")
    return " ".join(words)


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:4]
