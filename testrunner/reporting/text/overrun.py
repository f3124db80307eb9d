"""Explains a run that was stopped by its deadline: what is left, and where the time went."""

import time
from collections.abc import Iterator

from testrunner import events
from testrunner.model.results import Outcome
from testrunner.reporting.text.progress import Progress
from testrunner.support.wording import counted, duration, first_few

_MOST_NAMED = 5


class Overrun:
    """A consumer of the run's events."""

    GATE = "the deadline"

    def __init__(self) -> None:
        self._progress = Progress()
        self._cut: list[tuple[str, float]] = []  # What was running at the stop, and for how long.

    def __call__(self, event: events.Event) -> None:
        self._progress(event)
        if isinstance(event, events.RunStopping):
            now = time.monotonic()
            running = self._progress.active.values()
            self._cut = [(activity.subject, now - activity.since) for activity in running]

    def account(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        tests = self._progress.outcomes[Outcome.NOT_RUN]
        files = [name for name, file in self._progress.files.items() if not file.is_complete]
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
        slowest = sorted(self._progress.files.items(), key=lambda pair: -pair[1].seconds)
        for name, file in slowest[:_MOST_NAMED]:
            if file.seconds:
                planned = f", where {duration(file.estimate)} were planned" if file.estimate else ""
                yield f"{name} took {duration(file.seconds)}{planned}"
