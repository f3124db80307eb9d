"""Finds the lines of the project at which state is changed, and at which it is used."""

import linecache
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from testrunner.state.owners import Owners, Side
from testrunner.worker.process.clock import Clock

_LONGEST = 3.0  # Tracing stops once it has cost this many seconds.


class Lines:
    def __init__(self, owners: Owners, root: str) -> None:
        # For each state, the project's innermost line that changed it, and the test's line.
        self.changes: dict[str, tuple[str, str]] = {}
        self.uses: dict[str, str] = {}
        self._owners = owners
        self._root = root
        self._spent = 0.0

    @contextmanager
    def finding_changes(self, changed: Callable[[], Collection[str]]) -> Iterator[None]:
        """Charge each state to the last line that took it away from its first value."""
        last = ("", "")
        known = set[str]()

        def step(frame: FrameType | None) -> None:
            nonlocal last, known
            now = set(changed())
            if last[0]:
                self.changes.update(dict.fromkeys(now - known, last))
            known = now
            last = (self._place(frame, Side.PROJECT), self._place(frame, Side.TESTS))

        with self._tracing(step):
            yield

    @contextmanager
    def finding_uses(self, names: Collection[str]) -> Iterator[None]:
        """Guess each state's use as the first line that has the last word of its name."""
        words = {name: _last_word(name) for name in names}

        def step(frame: FrameType | None) -> None:
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
            for name, word in words.items():
                if word.search(text):
                    self.note_use(name, frame)

        with self._tracing(step):
            yield

    def note_use(self, name: str, frame: FrameType | None) -> None:
        if place := self._place(frame, Side.PROJECT):
            self.uses.setdefault(name, place)

    @contextmanager
    def _tracing(self, step: Callable[[FrameType | None], None]) -> Iterator[None]:
        """Call `step` with the frame that is going to run next."""

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if self._spent > _LONGEST or not self._owners.side_of(frame.f_code.co_filename):
                return None
            start = Clock.now()
            step(frame if event == "line" else frame.f_back)
            self._spent += Clock.now() - start
            return trace

        other = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            if sys.gettrace() is trace:
                sys.settrace(other)

    def _place(self, frame: FrameType | None, least: Side) -> str:
        while frame and self._owners.side_of(frame.f_code.co_filename) < least:
            frame = frame.f_back
        if not frame:
            return ""
        return f"{os.path.relpath(frame.f_code.co_filename, self._root)}:{frame.f_lineno}"


def _last_word(name: str) -> re.Pattern[str]:
    words = re.findall(r"[A-Za-z_]\w*", re.sub(r" \(.*|\.get\(\)|\.__\w+__", "", name))
    if not words or name.startswith("file "):
        return re.compile("(?!)")  # This matches nothing.
    return re.compile(rf"\b{words[-1]}\b")
