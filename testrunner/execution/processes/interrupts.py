"""Ctrl-C and its kin, turned into a count that the pool looks at."""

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
        self.for_debugger = 0
        self.is_signalled = False
        self.look_around: Callable[[], object] = bool  # At each turn of the pool. It may `cancel`.

    def cancel(self, reason: str) -> None:
        """The run in hand, and at once. The process goes on."""
        self.count, self.reason = max(self.count, 2), reason

    @property
    def is_interrupted(self) -> bool:
        """By someone, and not just by the clock."""
        return bool(self.count) and (self.is_signalled or not self.is_overdue)

    def check_the_time(self) -> None:
        if not self.is_overdue and self.deadline.is_time_to(Step.KILL_SESSIONS):
            self.is_overdue = self.deadline.has_cut = True
            self.cancel(self.deadline.reason)

    def resume(self) -> None:
        self.count *= self.is_signalled

    def _receive(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and self.debugger_has_terminal:
            self.for_debugger += 1
        else:
            self.count, self.is_signalled = self.count + 1, True
            self.reason = f"got {signal.Signals(number).name}"


@contextmanager
def counting_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    # nohup asks for SIGHUP to be ignored.
    wanted = [s for s in _SIGNALS if s == signal.SIGINT or signal.getsignal(s) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():
        wanted = []  # They are for the program that has called `main`.
    previous = {number: signal.signal(number, interrupts._receive) for number in wanted}
    try:
        yield interrupts
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
