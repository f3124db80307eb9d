"""Counts SIGINT, SIGTERM and SIGHUP, for the pool to act on at its next turn."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from testrunner.execution.deadline import Deadline, Step

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


class Interrupts:
    def __init__(self) -> None:
        self.deadline = Deadline()
        self.is_overdue = False  # The deadline is why all is being ended.
        self.count = 0
        self.reason = ""
        self.debugger_has_terminal = False
        self.for_debugger = 0  # How many SIGINTs are to be passed on to a debugger.
        self.is_signalled = False
        # The pool calls this at each turn. It may call `cancel`.
        self.on_pool_turn: Callable[[], object] | None = None

    def cancel(self, reason: str) -> None:
        """Cancel the current run at once, without ending this process."""
        self.count = max(self.count, 2)
        self.reason = reason

    @property
    def is_interrupted(self) -> bool:
        """Whether someone has interrupted the run, and not just the deadline."""
        return bool(self.count) and (self.is_signalled or not self.is_overdue)

    def check_the_time(self) -> None:
        if not self.is_overdue and self.deadline.is_time_to(Step.KILL_SESSIONS):
            self.is_overdue = self.deadline.has_cut = True
            self.cancel(self.deadline.reason)

    def resume(self) -> None:
        """Undo `cancel`, unless a signal has come."""
        if not self.is_signalled:
            self.count = 0

    def _receive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self.debugger_has_terminal:
            self.for_debugger += 1
        else:
            self.count += 1
            self.is_signalled = True
            self.reason = f"got {signal.Signals(number).name}"


@contextmanager
def counting_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    # nohup asks for SIGHUP to be ignored.
    wanted = [s for s in _SIGNALS if s == signal.SIGINT or signal.getsignal(s) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        wanted = []  # Signals are left to the program that has called `main`.
    previous = {number: signal.signal(number, interrupts._receive) for number in wanted}
    try:
        yield interrupts
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
