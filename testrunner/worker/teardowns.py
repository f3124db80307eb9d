"""The code that will run when a class, a module or the session is torn down."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from testrunner.state.evidence import Evidence

_XUNIT_NAMES = {
    pytest.Class: ("tearDownClass", "teardown_class"),
    pytest.Module: ("tearDownModule", "teardown_module"),
}


def of_node(node: Any) -> Iterator[Any]:
    """What unittest and xunit style give it, and the finalizers that were added to it directly."""
    if isinstance(node, pytest.Class | pytest.Module) and not isinstance(node, pytest.Package):
        is_class = isinstance(node, pytest.Class)
        names = _XUNIT_NAMES[pytest.Class if is_class else pytest.Module]
        yield from filter(None, (getattr(node.obj, name, None) for name in names))
        holder = node.obj if is_class else sys.modules.get("unittest.case")
        cleanups = getattr(holder, "_class_cleanups" if is_class else "_module_cleanups", ())
        yield from (cleanup[0] for cleanup in cleanups)
    yield from node.session._setupstate.stack.get(node, ((),))[0]


def of_fixture(fixturedef: Any) -> Iterator[Any]:
    if inspect.isgeneratorfunction(fixturedef.func):
        yield fixturedef.func
    yield from fixturedef._finalizers


def of_plugins(config: pytest.Config, evidence: Evidence) -> Iterator[Any]:
    """The project's hooks, which gather things about tests and use them when the session ends."""
    for caller in vars(config.pluginmanager.hook).values():
        functions = (implementation.function for implementation in caller.get_hookimpls())
        yield from filter(evidence.is_own, functions)
