"""Handles the tear-downs of classes, modules and the session: what they see, and their errors."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import pytest

from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.reset.state_plugin import StatePlugin

_XUNIT_NAMES = {
    pytest.Class: ("tearDownClass", "teardown_class"),
    pytest.Module: ("tearDownModule", "teardown_module"),
}
_FRAMEWORK = ("_pytest.", "testrunner.", "unittest.")


class TearDownPlugin:
    """Shows each tear-down the leaks that reset has undone since its set-up, as under pytest."""

    def __init__(self, state: StatePlugin) -> None:
        self.errors: list[tuple[str, BaseException]] = []  # No report has these yet.
        self._state = state

    @contextmanager
    def installed(self, session: pytest.Session) -> Iterator[None]:
        definitions: Any = internals.FIXTURE_DEFINITION
        stack = internals.setup_state(session)
        real_finish = definitions.finish
        real_add = stack.addfinalizer

        def finish(fixturedef: Any, request: Any) -> None:
            __tracebackhide__ = True
            ending = partial(real_finish, fixturedef, request)
            if set_up := self._state.wide_fixtures.pop(fixturedef, None):
                node, since = set_up
                # pytest makes fixtures of `tearDownClass` and its like.
                if _module_of(fixturedef.func).startswith("_pytest.") and node.nodeid:
                    name = node.nodeid
                else:
                    name = f"the fixture {fixturedef.argname}"
                self._tear_down(name, node, since, ending)
            else:
                ending()

        def addfinalizer(finalizer: Callable[[], object], node: Any) -> None:
            is_fixtures = _module_of(finalizer) in ("_pytest.fixtures", __name__)
            if not is_fixtures and not isinstance(node, pytest.Item):
                name = node.nodeid or "the session"
                now = self._state.tracker.now
                finalizer = partial(self._tear_down, name, node, now, finalizer)
            real_add(finalizer, node)

        definitions.finish = finish
        stack.addfinalizer = addfinalizer
        try:
            yield
        finally:
            definitions.finish = real_finish
            del stack.addfinalizer

    def complaints(self, error: BaseException) -> list[str]:
        """Describe the errors of tear-downs that ran when no test was running."""
        errors = self.errors or [("a fixture", error)]
        self.errors = []
        return [f"the tear-down of {name} failed:\n{_text(each)}" for name, each in errors]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[object]) -> Wrapper:
        errors = self.errors
        self.errors = []
        outcome = yield
        if errors and call.excinfo and not outcome.excinfo:
            report = outcome.get_result()
            theirs = {id(e) for _, x in errors for e in leaves(x)}
            report.torn_down = errors[0][0]
            report.is_innocent = theirs.issuperset(map(id, leaves(call.excinfo.value)))

    def _tear_down(self, name: str, node: Any, since: int, ending: Callable[[], object]) -> None:
        __tracebackhide__ = True
        with self._state.tracker.on_behalf_of(self._state.scope_of(node), sees=since):
            try:
                ending()
            except BaseException as error:
                if all(error is not known for _, known in self.errors):
                    self.errors.append((name, error))
                raise


def leaves(error: BaseException) -> Iterator[BaseException]:
    """Yield the exceptions inside an exception group, or else the exception itself."""
    if type(error).__name__.endswith("ExceptionGroup"):
        for member in error.exceptions:  # type: ignore[attr-defined]
            yield from leaves(member)
    else:
        yield error


def _text(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and _is_frameworks(frames.tb_frame):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _is_frameworks(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_FRAMEWORK)


def _module_of(callback: Any) -> str:
    while isinstance(callback, partial):
        callback = callback.func
    return str(getattr(callback, "__module__", ""))


def pending(session: pytest.Session, fixtures: Any) -> list[Any]:
    """Return the code, except pytest's, that runs when these fixtures and the active nodes end."""
    waiting = [finalizer for fixture in fixtures for finalizer in internals.finalizers_of(fixture)]
    for node, (finalizers, _) in internals.active_nodes(session).items():
        if not isinstance(node, pytest.Item):
            waiting += [*finalizers, *_of_xunit(node)]
    # A fixture's generator, like a callback that was wrapped above, is an argument of a partial.
    inner = (code for outer in waiting for code in (outer, *getattr(outer, "args", ())[-1:]))
    return [code for code in inner if _is_foreign(code)]


def _is_foreign(code: Any) -> bool:
    if inspect.isgenerator(code):
        frame = code.gi_frame
        return frame is not None and not _is_frameworks(frame)
    return callable(code) and not _module_of(code).startswith(("_pytest.", "testrunner."))


def _of_xunit(node: Any) -> Iterator[Any]:
    if isinstance(node, pytest.Class | pytest.Module) and not isinstance(node, pytest.Package):
        is_class = isinstance(node, pytest.Class)
        names = _XUNIT_NAMES[pytest.Class if is_class else pytest.Module]
        methods = filter(None, (getattr(node.obj, name, None) for name in names))
        yield from (method for method in methods if _module_of(method) != "unittest.case")
        holder = node.obj if is_class else sys.modules.get("unittest.case")
        cleanups = getattr(holder, "_class_cleanups" if is_class else "_module_cleanups", ())
        yield from (partial(function, *args) for function, args, _ in cleanups)
