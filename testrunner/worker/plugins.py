"""Which of pytest's hooks the suite or its plugins have code in."""

from collections.abc import Iterable

import pytest

from testrunner.protocol import Conventions

# These neither change state between tests nor decide how a session ends.
_QUIET = (
    "_pytest.",
    "testrunner.",
    "xdist.",
    "pytest_rerunfailures",
    "pytest_forked",
    "_hypothesis_",
    "hypothesis.",
)
_AFTER_THE_TESTS = ("pytest_runtestloop", "pytest_terminal_summary", "pytest_unconfigure")


def has_foreign_hooks(config: pytest.Config, names: Iterable[str]) -> bool:
    callers = (getattr(config.pluginmanager.hook, name) for name in names)
    functions = (hook.function for caller in callers for hook in caller.get_hookimpls())
    return not all(str(function.__module__).startswith(_QUIET) for function in functions)


def has_end_hooks(config: pytest.Config, conventions: Conventions) -> bool:
    others = () if conventions.only_reports_at_the_end else _AFTER_THE_TESTS
    return has_foreign_hooks(config, ("pytest_sessionfinish", *others))
