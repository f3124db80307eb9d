"""Which of pytest's hooks the suite or its plugins have code in."""

import os
from collections.abc import Iterable
from inspect import isgeneratorfunction, unwrap
from types import CodeType
from typing import Any

import pytest

from testrunner.protocol.to_worker import Conventions
from testrunner.support.source.ownership import is_installed, is_project_file

# Plugins in these packages neither change state between tests nor decide how a session ends.
_QUIET = {
    "_pytest",
    "testrunner",
    "xdist",
    "pytest_rerunfailures",
    "pytest_forked",
    "pytest_timeout",
    "pytest_django",
    "_hypothesis_pytestplugin",
    "hypothesis",
}
AT_THE_END = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
ON_REPORTS = (
    "pytest_runtest_logstart",
    "pytest_runtest_logreport",
    "pytest_runtest_logfinish",
    "pytest_warning_recorded",
)
# Besides `pytest_sessionfinish`, these hooks can fail a run once its tests are over.
_AFTER_THE_TESTS = ("pytest_runtestloop", "pytest_terminal_summary", "pytest_unconfigure")


def has_foreign_hooks(config: pytest.Config, names: Iterable[str]) -> bool:
    """Whether any code that is not known to be harmless implements one of these hooks."""
    callers = (getattr(config.pluginmanager.hook, name) for name in names)
    functions = (hook.function for caller in callers for hook in caller.get_hookimpls())
    return not all(is_quiet(function.__module__) for function in functions)


def is_quiet(module: object) -> bool:
    return package_of(module) in _QUIET


def package_of(module: object) -> str:
    """Compare packages by this, since a project's module may begin with a plugin's name."""
    return str(module).partition(".")[0]


def is_the_runners(hook: Any) -> bool:
    return package_of(hook.function.__module__) == "testrunner"


def is_of_others(hook: Any) -> bool:
    """Whether a hook's implementation is neither pytest's nor the runner's."""
    return package_of(hook.function.__module__) not in ("_pytest", "testrunner")


def hooks_of_others(config: pytest.Config, name: str) -> dict[str, Any]:
    """A hook's implementations that are neither pytest's nor the runner's, in calling order.

    Each has the same key in any process.
    """
    found = {}
    for hook in reversed(getattr(config.pluginmanager.hook, name).get_hookimpls()):
        if is_of_others(hook):
            function = unwrap(hook.function)
            file = own_file(config, hook)
            place = os.path.relpath(file, config.rootpath) if file else function.__module__
            qualified_name = getattr(function, "__qualname__", name)
            found[f"{qualified_name} of {place}"] = hook
    return found


def own_file(config: pytest.Config, hook: Any) -> str:
    """The file that defines a hook of the project. It is empty for any other hook."""
    file: str = getattr(getattr(unwrap(hook.function), "__code__", None), "co_filename", "")
    is_conftest = os.path.basename(file) == "conftest.py" and not is_installed(file)
    return file if is_conftest or is_project_file(file, str(config.rootpath)) else ""


def hooks_of_the_project(config: pytest.Config, names: Iterable[str]) -> dict[str, Any]:
    hooks = (pair for name in names for pair in hooks_of_others(config, name).items())
    return {key: hook for key, hook in hooks if own_file(config, hook)}


def call_alone(config: pytest.Config, name: str, hook: Any, **arguments: object) -> Any:
    """Calls one plugin's implementation of a hook, and no other."""
    everyone = getattr(config.pluginmanager.hook, name).get_hookimpls()
    others = [other.plugin for other in everyone if other.plugin is not hook.plugin]
    result = config.pluginmanager.subset_hook_caller(name, others)(config=config, **arguments)
    return next(iter(result), None) if isinstance(result, list) else result


def other_loops(config: pytest.Config) -> list[Any]:
    """The hooks that would take the place of pytest's loop through the tests."""
    loops = hooks_of_others(config, "pytest_runtestloop").values()
    return [hook for hook in loops if not isgeneratorfunction(hook.function)]


def end_hooks(config: pytest.Config) -> dict[str, Any]:
    """The hooks that may judge or report on what the suite has gathered while its tests ran."""
    hooks = (pair for name in AT_THE_END for pair in hooks_of_others(config, name).items())
    return {key: hook for key, hook in hooks if not is_quiet(hook.function.__module__)}


def knows_xdist(config: pytest.Config, hook: Any) -> bool:
    """Whether a hook asks if it is in a worker, or uses what xdist passes between processes."""
    receivers = hooks_of_others(config, "pytest_testnodedown").values()
    if any(each.function.__module__ == hook.function.__module__ for each in receivers):
        return True
    code = getattr(unwrap(hook.function), "__code__", None)
    words = "_".join(names_in(code)).lower().split("_") if code else []
    return "workerinput" in words or "workeroutput" in words or "xdist" in words


def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and strings that the code names, also in nested functions."""
    inner = (names_in(each) for each in code.co_consts if type(each) is CodeType)
    strings = (each for each in code.co_consts if type(each) is str and each.isidentifier())
    return {*code.co_names, *strings}.union(*inner)


def has_end_hooks(config: pytest.Config, conventions: Conventions) -> bool:
    others = () if conventions.only_reports_at_the_end else _AFTER_THE_TESTS
    return has_foreign_hooks(config, ("pytest_sessionfinish", *others))
