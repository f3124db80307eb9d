"""Which of pytest's hooks the suite or its plugins have code in."""

import os
from collections.abc import Iterable
from inspect import unwrap
from typing import Any

import pytest

from testrunner.protocol.to_worker import Conventions
from testrunner.support.ownership import is_installed, is_the_projects

# These neither change state between tests nor decide how a session ends.
_QUIET = (
    "_pytest.",
    "testrunner.",
    "xdist.",
    "pytest_rerunfailures",
    "pytest_forked",
    "pytest_django.",
    "_hypothesis_",
    "hypothesis.",
)
_AFTER_THE_TESTS = ("pytest_runtestloop", "pytest_terminal_summary", "pytest_unconfigure")


def has_foreign_hooks(config: pytest.Config, names: Iterable[str]) -> bool:
    callers = (getattr(config.pluginmanager.hook, name) for name in names)
    functions = (hook.function for caller in callers for hook in caller.get_hookimpls())
    return not all(str(function.__module__).startswith(_QUIET) for function in functions)


def hooks_of_others(config: pytest.Config, name: str) -> dict[str, Any]:
    """Neither pytest's nor the runner's, in the order of calling. A key holds in any process."""
    found = {}
    for hook in reversed(getattr(config.pluginmanager.hook, name).get_hookimpls()):
        if not str(hook.function.__module__).startswith(("_pytest.", "testrunner.")):
            function = unwrap(hook.function)
            place = (
                os.path.relpath(file, config.rootpath) if (file := own_file(config, hook)) else ""
            )
            found[
                f"{getattr(function, '__qualname__', name)} of {place or function.__module__}"
            ] = hook
    return found


def own_file(config: pytest.Config, hook: Any) -> str:
    """Empty unless the hook is the project's."""
    file: str = getattr(getattr(unwrap(hook.function), "__code__", None), "co_filename", "")
    is_conftest = os.path.basename(file) == "conftest.py" and not is_installed(file)
    return file if is_conftest or is_the_projects(file, str(config.rootpath)) else ""


def hooks_of_the_project(config: pytest.Config, names: Iterable[str]) -> dict[str, Any]:
    hooks = (pair for name in names for pair in hooks_of_others(config, name).items())
    return {key: hook for key, hook in hooks if own_file(config, hook)}


def call_alone(config: pytest.Config, name: str, hook: Any, **arguments: object) -> Any:
    """One plugin's part of a hook."""
    everyone = getattr(config.pluginmanager.hook, name).get_hookimpls()
    others = [other.plugin for other in everyone if other.plugin is not hook.plugin]
    result = config.pluginmanager.subset_hook_caller(name, others)(config=config, **arguments)
    return next(iter(result), None) if isinstance(result, list) else result


def ending_of_the_project(config: pytest.Config, conventions: Conventions) -> str | None:
    """One of its hooks that may take down what its session's start has set up."""
    names = ("pytest_sessionfinish", "pytest_unconfigure", "pytest_cmdline_main")
    own = hooks_of_the_project(config, names)
    return None if conventions.runs_scripts else next(iter(own), None)


def has_end_hooks(config: pytest.Config, conventions: Conventions) -> bool:
    others = () if conventions.only_reports_at_the_end else _AFTER_THE_TESTS
    return has_foreign_hooks(config, ("pytest_sessionfinish", *others))
