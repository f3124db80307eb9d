"""How long each class took in one run."""

from collections import Counter, defaultdict

from testrunner import events
from testrunner.history.database import Times
from testrunner.model import STARTUP, Outcome, class_of


class DurationRecorder:
    """A consumer that sums a run's tests by class."""

    def __init__(self) -> None:
        self._seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._in_tests: defaultdict[int, float] = defaultdict(float)
        self._overheads: dict[str, float] = {}
        self._ran: Counter[tuple[str, str]] = Counter()
        self._seen: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._sizes: dict[tuple[str, str], int] = {}
        self._sequels: set[int] = set()
        self._spoilt: set[tuple[str, str]] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitCollected(unit, tests) | events.UnitLeft(unit, tests):
                self._seen[unit].update(map(class_of, tests))
            case events.UnitStarted(unit, is_follow_up=True):
                self._sequels.add(unit)
            case events.TestFinished(unit, file, result):
                key = (file, class_of(result.id))
                self._seconds[key] += result.duration
                self._in_tests[unit] += result.duration
                self._ran[key] += 1
                if result.outcome in (Outcome.NOT_RUN, Outcome.CRASHED, Outcome.TIMEOUT):
                    self._spoilt.add(key)
            case events.UnitFinished(unit, file, seconds):
                sizes = self._seen.pop(unit, Counter()).items()
                self._sizes.update(((file, owner), size) for owner, size in sizes)
                # A later worker may be a fork of the collected file, or only check it.
                is_usual = unit not in self._sequels or file not in self._overheads
                if event.complete and not event.error and is_usual and seconds:
                    self._overheads[file] = max(0.0, seconds - self._in_tests.pop(unit, 0.0))

    def times(self) -> Times:
        """A class of which only some slices ran here is scaled up."""
        times = {file: {STARTUP: seconds} for file, seconds in self._overheads.items()}
        for key, seconds in self._seconds.items():
            if key not in self._spoilt:
                scale = max(1.0, self._sizes.get(key, 0) / self._ran[key])
                times.setdefault(key[0], {})[key[1]] = seconds * scale
        return times
