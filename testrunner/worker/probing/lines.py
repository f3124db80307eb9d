"""Finds the lines of the project at which state is changed, and at which it is used."""

import linecache
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

from testrunner.state.owners import Owners, Side

_LONGEST = 3.0  # Seconds of looking.


class Lines:
    _now = staticmethod(perf_counter)  # Out of freezegun's reach.

    def __init__(self, owners: Owners, root: str) -> None:
        # By state: the project's innermost line, and that of the test.
        self.changes: dict[str, tuple[str, str]] = {}
        self.uses: dict[str, str] = {}
        self._owners, self._root = owners, root
        self._spent = 0.0

    @contextmanager
    def finding_changes(self, changed: Callable[[], Collection[str]]) -> Iterator[None]:
        """A state is charged to the last line that took it away from its first value."""
        last, known = ("", ""), set[str]()

        def step(frame: FrameType | None) -> None:
            nonlocal last, known
            now = set(changed())
            self.changes.update(dict.fromkeys(now - known if last[0] else (), last))
            known, last = now, (self._place(frame, Side.PROJECT), self._place(frame, Side.TESTS))

        with self._tracing(step):
            yield

    @contextmanager
    def finding_uses(self, names: Collection[str]) -> Iterator[None]:
        """A guess: the first line that spells the last word of the state's name."""
        words = {name: _last_word(name) for name in names}

        def step(frame: FrameType | None) -> None:
            text = linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""
            for name in (name for name in words if words[name].search(text)):
                self.note_use(name, frame)

        with self._tracing(step):
            yield

    def note_use(self, name: str, frame: FrameType | None) -> None:
        if place := self._place(frame, Side.PROJECT):
            self.uses.setdefault(name, place)

    @contextmanager
    def _tracing(self, step: Callable[[FrameType | None], None]) -> Iterator[None]:
        """Calls `step` with the frame that is going to run next."""

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if self._spent > _LONGEST or not self._owners.side_of(frame.f_code.co_filename):
                return None
            start = self._now()
            step(frame if event == "line" else frame.f_back)
            self._spent += self._now() - start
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
        path = frame and os.path.relpath(frame.f_code.co_filename, self._root)
        return f"{path}:{frame.f_lineno}" if frame else ""


def _last_word(name: str) -> re.Pattern[str]:
    words = re.findall(r"[A-Za-z_]\w*", re.sub(r" \(.*|\.get\(\)|\.__\w+__", "", name))
    return re.compile(rf"\b{words[-1]}\b" if words and not name.startswith("file ") else "(?!)")
