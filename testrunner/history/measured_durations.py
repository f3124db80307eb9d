"""How long each class took in one run."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from testrunner import events
from testrunner.history.database import Times
from testrunner.ids import class_of
from testrunner.model.results import Outcome
from testrunner.model.units import SETUP_OF, STARTUP
from testrunner.support.records import frozen

_LEAST_SLICED = 1.0  # Seconds. No plan cuts a shorter class.


@frozen
class FileTimes:
    classes: dict[str, float]
    setups: dict[str, float]  # Set-up seconds, by class.
    startup: float | None


def file_times(samples: Mapping[str, float]) -> FileTimes:
    """Split a file's entries in the history into class, set-up and start-up times."""
    classes = {}
    setups = {}
    for name, seconds in samples.items():
        if name.startswith(SETUP_OF):
            setups[name.removeprefix(SETUP_OF)] = seconds
        elif name != STARTUP:
            classes[name] = seconds
    return FileTimes(classes, {c: s for c, s in setups.items() if s}, samples.get(STARTUP))


class DurationRecorder:
    """A consumer that sums a run's tests by class."""

    def __init__(self) -> None:
        self._seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._in_tests: defaultdict[int, float] = defaultdict(float)
        # Set-up seconds by file and class, and then by unit.
        self._setups: defaultdict[tuple[str, str], defaultdict[int, float]]
        self._setups = defaultdict(lambda: defaultdict(float))
        self._timed: dict[int, events.SetUpTimed] = {}  # Each comes before its test's result.
        self._overheads: dict[str, float] = {}
        self._ran: Counter[tuple[str, str]] = Counter()
        self._seen: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._sizes: dict[tuple[str, str], int] = {}
        self._follow_ups: set[int] = set()
        self._cut_short: set[tuple[str, str]] = set()  # Classes with a test that did not finish.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitCollected(unit, tests) | events.UnitLeft(unit, tests):
                self._seen[unit].update(map(class_of, tests))
            case events.UnitStarted(unit, is_follow_up=True):
                self._follow_ups.add(unit)
            case events.SetUpTimed(unit):
                self._timed[unit] = event
            case events.TestFinished(unit, file, result):
                key = (file, class_of(result.id))
                timed = self._timed.pop(unit, None)
                of_class = timed.of_class if timed else 0.0
                of_module = timed.of_module if timed else 0.0
                if of_class:
                    self._setups[key][unit] += of_class
                self._seconds[key] += max(0.0, result.duration - of_class - of_module)
                # A module's set-up is left to count as start-up, which every unit pays.
                self._in_tests[unit] += result.duration - of_module
                self._ran[key] += 1
                if result.outcome in (Outcome.NOT_RUN, Outcome.CRASHED, Outcome.TIMEOUT):
                    self._cut_short.add(key)
            case events.UnitFinished(unit, file, seconds):
                sizes = self._seen.pop(unit, Counter()).items()
                self._sizes.update(((file, owner), size) for owner, size in sizes)
                # A later worker may be a fork of the collected file, or only check it.
                is_usual = unit not in self._follow_ups or file not in self._overheads
                if event.complete and not event.error and is_usual and seconds:
                    self._overheads[file] = max(0.0, seconds - self._in_tests.pop(unit, 0.0))

    def times(self) -> Times:
        """Return the seconds by file and class. A class that ran only in part is scaled up."""
        times = {file: {STARTUP: seconds} for file, seconds in self._overheads.items()}
        for key, seconds in self._seconds.items():
            if key not in self._cut_short:
                scale = max(1.0, self._sizes.get(key, 0) / self._ran[key])
                file, owner = key
                setup = max(self._setups[key].values(), default=0.0)
                times.setdefault(file, {})[owner] = seconds * scale + setup
                if owner and times[file][owner] >= _LEAST_SLICED:
                    times[file][SETUP_OF + owner] = setup
        return times
