"""Lends the terminal to one worker at a time, for a debugger's prompt."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from testrunner.execution.processes.interrupts import Interrupts
from testrunner.execution.supervision import Worker


class Terminal:
    def __init__(self, interrupts: Interrupts) -> None:
        self.on_loan: Callable[[bool], None] = lambda is_lent: None
        self._interrupts = interrupts
        self._holder: Worker | None = None

    def update(self, workers: Sequence[Worker]) -> None:
        waiting = [worker for worker in workers if worker.wants_terminal]
        if self._holder and self._holder not in waiting:
            self._holder.lend(None)
            self._holder = None
            self.on_loan(False)
        if waiting and not self._holder:
            self._holder = waiting[0]
            self.on_loan(True)
            self._holder.lend(_terminal_name())
        if self._holder and self._interrupts.for_debugger:
            self._holder.interrupt_debugger()
        self._interrupts.for_debugger = 0
        self._interrupts.debugger_has_terminal = any(worker.is_at_prompt for worker in workers)


def _terminal_name() -> str:
    with suppress(OSError):
        if sys.platform != "win32":
            return os.ttyname(0)
    return ""
