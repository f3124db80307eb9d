"""Where the run stands, for the console and the live display."""

import time
from collections import Counter
from dataclasses import dataclass, field

from testrunner import events
from testrunner.model.results import Outcome
from testrunner.support.wording import duration

_RETRY = 0  # Units are numbered from 1, so this number is free for a running retry.


@dataclass
class FileProgress:
    estimate: float
    open_units: int = 1
    collected: int = 0
    seconds: float = 0.0
    has_error: bool = False
    is_complete: bool = True  # No unit of it was cut short.
    skipped: str | None = None
    outcomes: Counter[Outcome] = field(default_factory=Counter)

    @property
    def share_done(self) -> float:
        if not self.open_units:
            return 1.0
        return min(1.0, self.outcomes.total() / self.collected) if self.collected else 0.0


@dataclass
class Activity:
    file: str
    subject: str
    since: float


class Progress:
    def __init__(self) -> None:
        self.outcomes: Counter[Outcome] = Counter()
        self.files: dict[str, FileProgress] = {}
        self.files_done = 0
        self.active: dict[int, Activity] = {}
        self.is_open_ended = False  # Its files come from a queue.
        self._workers = 1
        self._start = time.monotonic()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.files = {
                    file: FileProgress(seconds, event.parts.get(file, 1))
                    for file, seconds in event.estimates.items()
                }
                self._workers = event.workers
                self.is_open_ended = bool(event.build)
            case events.WorkTaken(file, units, estimate):
                state = self.files.setdefault(file, FileProgress(0.0, 0))
                if state.seconds and not state.open_units:
                    self.files_done -= 1  # The file was done, and now has more work.
                state.estimate += estimate
                state.open_units += units
            case events.UnitStarted(unit, file):
                state = self.files[file]
                if event.is_joining:
                    state.open_units += 1
                self.active[unit] = Activity(file, f"{file} (importing)", time.monotonic())
            case events.UnitCollected(unit, tests):
                self.files[self.active[unit].file].collected += len(tests)
            case events.TestStarted(unit, test_id):
                self.active[unit] = Activity(self.active[unit].file, test_id, time.monotonic())
            case events.TestFinished(unit, file, result):
                # Under `--isolation none`, a unit is named after the directory of its files.
                file = self.active[unit].file if unit in self.active else file
                self.outcomes[result.outcome] += 1
                if file in self.files:
                    self.files[file].outcomes[result.outcome] += 1
            case events.RetryStarted(test_id, waiting):
                more = f", {waiting} more to go" if waiting else ""
                self.active[_RETRY] = Activity("", f"{test_id} (retrying{more})", time.monotonic())
            case events.TestJudged():
                self.active.pop(_RETRY, None)
            case events.UnitFinished(unit, file):
                self.active.pop(unit, None)
                state = self.files[file]
                state.open_units += event.follow_ups - 1
                state.seconds += event.duration
                state.has_error |= event.error is not None
                state.is_complete &= event.complete
                state.skipped = event.skipped
                if not state.open_units:
                    self.files_done += 1

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def summary(self) -> list[str]:
        parts = [f"{self.files_done}/{len(self.files)} files", duration(self.elapsed)]
        # Once all files are done, verdicts or `shuffle` take a time that no plan knows.
        if not self.is_open_ended and self.files_done < len(self.files):
            parts.append(f"about {duration(self.seconds_left())} left")
        if outcomes := tally(self.outcomes):
            parts.append(outcomes)
        return parts

    def _files(self) -> list[FileProgress]:
        """Return a copy, since the display's thread reads it while events come in."""
        return list(self.files.values())

    def share_done(self) -> float:
        weights = [(max(file.estimate, 0.01), file.share_done) for file in self._files()]
        total = sum(weight for weight, _ in weights)
        return sum(weight * share for weight, share in weights) / total if total else 1.0

    def seconds_left(self) -> float:
        """The plan's figure at first, giving way to the pace seen as more of the work is done."""
        share = self.share_done()
        planned = sum(file.estimate for file in self._files()) / self._workers
        trust = min(1.0, share * 5)
        paced = self.elapsed / share if share else planned
        return (1 - share) * (trust * paced + (1 - trust) * planned)


def tally(outcomes: Counter[Outcome]) -> str:
    return ", ".join(
        f"{outcomes[outcome]} {outcome.value.replace('-', ' ')}"
        for outcome in Outcome
        if outcomes[outcome]
    )
