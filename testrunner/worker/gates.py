"""Tells what each plugin makes of a session's end, and keeps one from cutting off the others.

A worker has seen only its file, and the lead session only reports. So whether a hook's objection
fails the run is for the controller to say, and the session's exit code is left without it.
"""

import os
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from inspect import isgeneratorfunction
from typing import Any

import pytest

from testrunner.protocol.from_worker import Said
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Depth
from testrunner.support.log_text import size_of, tail
from testrunner.worker.gathering import read_by
from testrunner.worker.options import Wrapper
from testrunner.worker.plugins import hooks_of_others, hooks_of_the_project, own_file

AT_THE_END = ("pytest_sessionfinish", "pytest_terminal_summary", "pytest_unconfigure")
ON_REPORTS = ("pytest_runtest_logstart", "pytest_runtest_logreport", "pytest_runtest_logfinish")
_GOOD = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
_REMOVALS = ("os.remove", "os.rmdir", "shutil.rmtree")


class GatesPlugin:
    def __init__(self, assignment: Assignment) -> None:
        self.said: dict[str, Said] = {}
        self._task, self._log = assignment.task, assignment.log
        self._removed: object = None
        self._is_ending = False
        self._read: dict[str, list[Any]] = {}

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        self._remember(session)
        yield

    def catch_up(self, session: pytest.Session, depth: Depth) -> None:
        self._remember(session)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        if self._task in (Task.LEAD, Task.REPLAY):
            self._remember(session)
            self._guard(session, ON_REPORTS)
        yield

    def _remember(self, session: pytest.Session) -> None:
        hooks = hooks_of_the_project(session.config, AT_THE_END)
        self._read = {key: read_by(session, hook) for key, hook in hooks.items()}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        self._is_ending = True
        if self._guard(session, AT_THE_END) and self._task is Task.LEAD:
            sys.addaudithook(self._note_removal)
        yield

    def _guard(self, session: pytest.Session, names: Iterable[str]) -> bool:
        hooks = [(n, *pair) for n in names for pair in hooks_of_others(session.config, n).items()]
        for name, key, hook in hooks:
            is_read = name == "pytest_terminal_summary" and bool(own_file(session.config, hook))
            self.said[key] = Said(
                takes_outputs=hasattr(hook.plugin, "pytest_testnodedown"),
                has_gathered=key in self._read and self._read[key] != read_by(session, hook),
            )
            hook.function = _guarded(hook.function, partial(self._watching, session, key, is_read))
        return bool(hooks)

    @contextmanager
    def _watching(self, session: pytest.Session, key: str, is_read: bool) -> Iterator[None]:
        before, start = session.exitstatus, self._printed() if is_read else 0
        objection = text = ""
        try:
            yield
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            objection = self._as_objection(error)
        if before in _GOOD and session.exitstatus not in (before, pytest.ExitCode.OK):
            objection = objection or f"has set the exit code to {int(session.exitstatus)}"
            session.exitstatus = before
        if is_read and self._printed() > start:
            text = tail(self._log, start)
        if objection or text:
            known = self.said[key]
            text = f"{known.text}\n{text}".strip()
            self.said[key] = replace(known, objection=known.objection or objection, text=text)

    def _as_objection(self, error: BaseException) -> str:
        if isinstance(error, pytest.exit.Exception):
            is_failure = error.returncode or (error.returncode is None and not self._is_ending)
            return f"has called pytest.exit: {error.msg}" if is_failure else ""
        if isinstance(error, SystemExit):
            return f"has called sys.exit({error.code!r})" if error.code else ""
        if isinstance(error, FileNotFoundError) and str(error.filename) == self._removed:
            return ""  # Each worker has cleaned up in the same way.
        frames = traceback.extract_tb(error.__traceback__)
        lines = traceback.format_list([frame for frame in frames if frame.filename != __file__])
        return f"has raised {type(error).__name__}: {error}\n\n{''.join(lines).rstrip()}"

    def _note_removal(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _REMOVALS and isinstance(arguments[0], str | os.PathLike):
            self._removed = os.fspath(arguments[0])

    def _printed(self) -> int:
        sys.stdout.flush()
        return size_of(self._log)


def _guarded(function: Any, watching: Callable[[], Any]) -> Any:
    def call(*arguments: object) -> object:
        with watching():
            return function(*arguments)
        return None

    def wrap(*arguments: object) -> Generator[None, object, object]:
        steps = function(*arguments)
        with watching():
            next(steps)
        result = yield
        with watching():
            try:
                steps.send(result)
            except StopIteration as stop:
                return stop.value
        return result

    return wraps(function)(wrap if isgeneratorfunction(function) else call)
