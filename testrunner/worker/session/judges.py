"""Finds the hooks and options that can fail a run at its end.

In a shard they see only a part of the job, so `merge` asks them again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from dis import get_instructions
from hashlib import sha256
from inspect import unwrap
from types import CodeType, FunctionType, ModuleType
from typing import Any

import pytest

from testrunner.events import SuiteCollected
from testrunner.ids import TestId
from testrunner.support.source.ownership import is_project_file
from testrunner.worker.selection.collection import CollectedFile
from testrunner.worker.session import plugins

_HOOKS = (*plugins.AT_THE_END, "pytest_runtestloop")
_WAYS_TO_FAIL = {"exitstatus", "testsfailed", "exit", "_exit", "fail"}
# syrupy judges each share's own snapshots. pytest-cov's limit is applied separately.
_JUDGED_ELSEWHERE = ("syrupy", "pytest_cov")


@dataclass(frozen=True)
class Judges:
    names: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()  # The names of those that are seen to be able to fail the run.
    gate_functions: tuple[Any, ...] = ()  # The functions of the gates that are hooks.


def find(config: pytest.Config) -> Judges:
    """Finds all the project's end hooks, and those of plugins that look at the exit code."""
    hooks = plugins.hooks_of_the_project(config, _HOOKS)
    gates = {name: hook for name, hook in hooks.items() if _may_fail(hook.function, config)}
    for name, hook in plugins.hooks_of_others(config, "pytest_sessionfinish").items():
        module = str(hook.function.__module__)
        is_other = plugins.is_quiet(module) or plugins.package_of(module) in _JUDGED_ELSEWHERE
        code = getattr(unwrap(hook.function), "__code__", None)
        if code and not is_other and "exitstatus" in plugins.names_in(code):
            hooks[name] = hook
            gates[name] = hook
    options = ["--max-warnings"] if _has_warning_limit(config) else []
    functions = tuple(hook.function for hook in gates.values())
    return Judges((*hooks, *options), (*gates, *options), functions)


def account(files: Mapping[str, CollectedFile], judges: Judges) -> SuiteCollected:
    """Counts and digests the tests of each file, so that `merge` can compare the shards."""
    counts = {}
    for name, file in files.items():
        # Parameters are left out, since they may be drawn anew in each process.
        items = (*file.items, *file.lacking_devices)
        names = sorted(TestId.parse(item.nodeid).function for item in items)
        if names:
            counts[name] = (len(names), sha256(ascii(names).encode()).hexdigest()[:8])
    return SuiteCollected(counts, judges.names, judges.gates)


def _has_warning_limit(config: pytest.Config) -> bool:
    if "max_warnings" not in config.option:  # The option is new in pytest 9.1.
        return False
    values = (config.option.max_warnings, config.getini("max_warnings"))
    return any(value not in (None, "") for value in values)


def _may_fail(hook: Any, config: pytest.Config) -> bool:
    """Whether a hook, or a function of the project that it names, raises or sets the exit code."""
    waiting = [hook]
    seen: set[CodeType] = set()
    while waiting:
        value = waiting.pop()
        function = unwrap(getattr(value, "__func__", value))
        if type(function) is not FunctionType:
            return True
        if (code := function.__code__) in seen:
            continue
        seen.add(code)
        names = plugins.names_in(code)
        is_raising = any(each.opname == "RAISE_VARARGS" for each in get_instructions(code))
        if is_raising or names & _WAYS_TO_FAIL or any(n.startswith("assert") for n in names):
            return True
        waiting += _own_functions(names, function, getattr(hook, "__self__", None), config)
    return False


def _own_functions(
    names: set[str], function: FunctionType, plugin: object, config: pytest.Config
) -> Iterable[FunctionType]:
    """The project's functions with these names.

    They are sought in the function's globals, the modules that it names, and its plugin's class.
    """
    spaces: list[Mapping[str, Any]] = [function.__globals__, vars(type(plugin))]
    modules = (function.__globals__.get(name) for name in names)
    spaces += (vars(module) for module in modules if type(module) is ModuleType)
    values = (space.get(name) for space in spaces for name in names)
    functions = (value for value in values if type(value) is FunctionType)
    return (f for f in functions if is_project_file(f.__code__.co_filename, str(config.rootpath)))
