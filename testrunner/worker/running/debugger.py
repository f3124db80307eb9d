"""Supports `breakpoint()`. A worker has no terminal, so it borrows the controller's."""

import os
import sys
from os import F_OK, access, close, dup, dup2, isatty
from pathlib import Path
from threading import Event
from typing import Any

import pytest

from testrunner.model.results import DEBUGGED
from testrunner.protocol.from_worker import Debugging
from testrunner.protocol.to_worker import Assignment
from testrunner.worker.current import Current, Wrapper

_NO_TERMINAL = (
    "it stops in the debugger, and there is no terminal for that; "
    "run it from one, or with -s to give it this standard input"
)


class DebuggerPlugin:
    def __init__(self, current: Current) -> None:
        self._current = current
        self._channel = current.channel
        self._saved: list[int] = []
        self._has_stopped = False

    @property
    def _assignment(self) -> Assignment:
        return self._current.assignment

    @property
    def _grant(self) -> str:
        """The file in which the controller names its terminal, while this worker may use it."""
        return self._assignment.workplace.terminal

    def pytest_enter_pdb(self, config: pytest.Config, pdb: Any) -> None:
        self._has_stopped = True
        if self._assignment.has_terminal:
            self._channel.send(Debugging(True, os.getpid()))
            return
        if self._assignment.probe or not self._channel.is_ours or not self._borrow():
            # An ini file has asked for `--pdb`. The test is over by now, so it cannot be failed.
            if config.option.usepdb:
                pytest.exit(_NO_TERMINAL, returncode=1)
            if capture := config.pluginmanager.get_plugin("capturemanager"):
                capture.resume()
            pytest.fail(_NO_TERMINAL, pytrace=False)
        print(f"\nDebugging {os.environ.get('PYTEST_CURRENT_TEST', self._assignment.unit.file)}")
        # pytest takes the descriptors back at `continue`, after which it may stop again.
        before_prompt = pdb.preloop

        def preloop() -> None:
            self._borrow()
            before_prompt()

        pdb.preloop = preloop

    def pytest_leave_pdb(self) -> None:
        self._give_back()

    def pytest_collection_finish(self) -> None:
        self._give_back()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[object]) -> Wrapper:
        outcome = yield
        if self._has_stopped and not outcome.excinfo:
            self._give_back()
            self._has_stopped = call.when != "teardown"
            if (report := outcome.get_result()).failed:
                report.fingerprint = DEBUGGED

    def _borrow(self) -> bool:
        if not self._saved:
            self._channel.send(Debugging(True, os.getpid()))
            while not access(self._grant, F_OK):
                Event().wait(0.01)
            self._saved = [dup(descriptor) for descriptor in range(3)]
        try:
            terminal = os.open(Path(self._grant).read_text(), os.O_RDWR | os.O_NOCTTY)
        except (OSError, AttributeError):
            self._give_back()
            return False
        for descriptor in range(3):
            dup2(terminal, descriptor)
        close(terminal)
        return True

    def _give_back(self) -> None:
        if self._saved:
            sys.stdout.flush()
            for descriptor, saved in enumerate(self._saved):
                if isatty(descriptor):
                    dup2(saved, descriptor)
                close(saved)
            self._saved = []
            self._channel.send(Debugging(is_at_prompt=False))
            # Wait until the controller has removed the grant, or the next prompt would find it.
            while access(self._grant, F_OK):
                Event().wait(0.01)
