"""Explains a run that was stopped by its deadline: what is left, and where the time went."""

import time
from collections import Counter
from collections.abc import Iterator

from testrunner import events
from testrunner.model import Outcome
from testrunner.support.wording import counted, duration, first_few

_MOST_NAMED = 5


class Overrun:
    """A consumer of the run's events."""

    GATE = "the deadline"

    def __init__(self) -> None:
        self._estimates: dict[str, float] = {}
        self._seconds: dict[str, float] = {}  # By file.
        self._running: dict[int, tuple[str, float]] = {}  # By unit: a test, and since when.
        self._cut: list[tuple[str, float]] = []  # Tests running at the stop, and for how long.
        self._not_run: Counter[str] = Counter()  # Tests, by file.
        self._unfinished: dict[str, None] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._estimates = event.estimates
            case events.UnitStarted(unit, file):
                self._running[unit] = f"the start of {file}", time.monotonic()
            case events.TestStarted(unit, test_id):
                self._running[unit] = test_id, time.monotonic()
            case events.TestFinished(unit, file, result):
                self._running.pop(unit, None)
                if result.outcome is Outcome.NOT_RUN:
                    self._not_run[file] += 1
            case events.RunStopping():
                now = time.monotonic()
                self._cut = [(name, now - since) for name, since in self._running.values()]
            case events.UnitFinished(unit, file, seconds):
                self._running.pop(unit, None)
                self._seconds[file] = self._seconds.get(file, 0.0) + seconds
                if not event.complete:
                    self._unfinished[file] = None

    def account(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        tests = self._not_run.total()
        files = list(self._unfinished)
        if tests:
            yield f"{counted(tests, 'test')} did not run in time"
        elif files:
            yield f"{counted(len(files), 'file')} did not finish in time"
        else:
            yield "the verdicts or the session's end did not finish in time"
        if files:
            yield f"unfinished: {first_few(files, _MOST_NAMED)}"
        for name, seconds in self._cut:
            yield f"cut off after {duration(seconds)}: {name}"
        slowest = sorted(self._seconds.items(), key=lambda pair: -pair[1])[:_MOST_NAMED]
        for file, seconds in (pair for pair in slowest if pair[1]):
            estimate = self._estimates.get(file)
            planned = f", where {duration(estimate)} were planned" if estimate else ""
            yield f"{file} took {duration(seconds)}{planned}"
