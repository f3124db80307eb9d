"""What the history shows across runs."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from testrunner.history.database import History
from testrunner.history.record import Mark, date_of
from testrunner.support.records import frozen

SCHEMA = 1

_LEAST_BASELINE = 3
# Each rule is (runs, standard deviations, share of the median, seconds). A test has slowed down if
# each of its last `runs` times exceeds the median by all three margins.
_SLOWDOWNS = ((3, 3.0, 0.3, 0.1), (1, 5.0, 1.0, 0.2))
_SIGMA_PER_MAD = 1.48
_LEAST_FOR_PACE = 20
_PACE_SECONDS = 0.02
_STREAK = 3


@frozen
class UnstableTest:
    id: str
    failures: int
    runs: int
    rate: float
    recent: str
    culprits: tuple[str, ...] = ()


@frozen
class Polluter:
    id: str
    runs: int
    victims: tuple[str, ...]


@frozen
class NewFailure:
    id: str
    last_passed: str | None
    commit: str | None


@frozen
class Slowdown:
    id: str
    usual: float
    now: float


@frozen
class Recovered:
    id: str
    passes: int  # How many runs in a row it has passed.


@frozen
class Run:
    date: str
    commit: str
    passed: bool
    tests: int
    coverage: float | None


@dataclass
class Trends:
    job: str
    runs: list[Run]
    last_green: Run | None = None
    new_failures: list[NewFailure] = field(default_factory=list)
    flaky: list[UnstableTest] = field(default_factory=list)
    victims: list[UnstableTest] = field(default_factory=list)
    polluters: list[Polluter] = field(default_factory=list)
    slower: list[Slowdown] = field(default_factory=list)
    recovered: list[Recovered] = field(default_factory=list)


def jobs_in(history: History) -> list[str]:
    return [job for (job,) in history.rows("runs", "SELECT DISTINCT job FROM runs ORDER BY job")]


def read_trends(history: History, job: str, is_quarantined: Callable[[str], bool]) -> Trends:
    query = "SELECT id, time, revision, passed, tests, coverage FROM runs WHERE job = ? ORDER BY id"
    runs = {
        number: Run(date_of(when), commit, bool(passed), tests, coverage)
        for number, when, commit, passed, tests, coverage in history.rows("runs", query, job)
    }
    # A run of a few tests says nothing about the others.
    most = max((run.tests for run in runs.values()), default=0)
    green = max((n for n, run in runs.items() if run.passed and 2 * run.tests > most), default=0)
    trends = Trends(job, list(runs.values()), runs.get(green))
    culprits = _add_polluters(trends, history)
    times: dict[str, list[float]] = {}
    query = (
        "SELECT id, recent, seconds, last_run, passed_at, passed_revision FROM tests WHERE job = ?"
    )
    for test, recent, seconds, last_run, when, commit in history.rows("tests", query, job):
        for mark, found in ((Mark.FLAKY, trends.flaky), (Mark.VICTIM, trends.victims)):
            if count := recent.count(mark.value):
                blamed = tuple(sorted(culprits[test])) if mark is Mark.VICTIM else ()
                rate = round(count / len(recent), 3)
                found.append(UnstableTest(test, count, len(recent), rate, recent, blamed))
        if recent.endswith(Mark.FAILED.value) and last_run > green:
            last_passed = date_of(when) if when else None
            trends.new_failures.append(NewFailure(test, last_passed, commit))
        if is_quarantined(test) and (passes := _significant_streak(recent)):
            trends.recovered.append(Recovered(test, passes))
        values = list(map(float, seconds.split()))
        if len(values) > _LEAST_BASELINE and values[-1] > _PACE_SECONDS:
            times[test] = values
    trends.slower = sorted(_slowdowns(times), key=lambda s: s.usual - s.now)
    for found in (trends.flaky, trends.victims):
        found.sort(key=lambda test: -test.rate)
    return trends


def _add_polluters(trends: Trends, history: History) -> defaultdict[str, set[str]]:
    """Add the repeat polluters to `trends`, and return each victim's culprits."""
    culprits: defaultdict[str, set[str]] = defaultdict(set)
    cases: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    query = "SELECT run, victim, culprit FROM culprits JOIN runs ON run = runs.id WHERE job = ?"
    for run, victim, culprit in history.rows("culprits", query, trends.job):
        culprits[victim].add(culprit)
        cases[culprit].append((run, victim))
    for culprit, count in Counter({name: len(seen) for name, seen in cases.items()}).most_common():
        if count > 1:
            runs = {run for run, _ in cases[culprit]}
            victims = {victim for _, victim in cases[culprit]}
            trends.polluters.append(Polluter(culprit, len(runs), tuple(sorted(victims))))
    return culprits


def _significant_streak(recent: str) -> int:
    """Return the passes in a row if the former rate predicts three failures in them, or else 0."""
    before = recent.rstrip(Mark.PASSED.value)
    streak = len(recent) - len(before)
    failures = len(before.replace(Mark.PASSED.value, ""))
    return streak if streak * failures >= _STREAK * len(before) else 0


def _slowdowns(times: dict[str, list[float]]) -> Iterator[Slowdown]:
    # If most tests are slower, the machine is, so times are divided by that pace.
    usual = {test: statistics.median(values[:-1]) for test, values in times.items()}
    ratios = [
        times[test][-1] / seconds for test, seconds in usual.items() if seconds > _PACE_SECONDS
    ]
    pace = max(1.0, statistics.median(ratios)) if len(ratios) >= _LEAST_FOR_PACE else 1.0
    for test, values in times.items():
        for count, sigmas, share, seconds in _SLOWDOWNS:
            if len(before := values[:-count]) >= _LEAST_BASELINE:
                median = statistics.median(before)
                sigma = _SIGMA_PER_MAD * statistics.median(abs(value - median) for value in before)
                margin = max(sigmas * sigma, share * median, seconds)
                if min(values[-count:]) / pace > median + margin:
                    yield Slowdown(test, round(median, 3), values[-1])
                    break


def sections(trends: Trends) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield each section that has lines: its title, and a test and a remark for each line."""

    def rate(test: UnstableTest) -> str:
        blame = f"; after {', '.join(test.culprits)}" if test.culprits else ""
        return f"{test.failures} of {test.runs} runs ({test.rate:.0%}){blame}"

    def last_pass(test: NewFailure) -> str:
        commit = f", at {test.commit[:12]}" if test.commit else ""
        return f"last passed on {test.last_passed}{commit}" if test.last_passed else "never passed"

    green = (
        f"since the green run of {trends.last_green.date}"
        if trends.last_green
        else "(no run was green)"
    )
    found = {
        f"New failures {green}": [(t.id, last_pass(t)) for t in trends.new_failures],
        "Flaky": [(t.id, rate(t)) for t in trends.flaky],
        "Victims of order": [(t.id, rate(t)) for t in trends.victims],
        "Repeat polluters": [
            (t.id, f"in {t.runs} runs, of {', '.join(t.victims)}") for t in trends.polluters
        ],
        "Slower": [(t.id, f"{t.usual:.2f}s, now {t.now:.2f}s") for t in trends.slower],
        "Quarantined, and passing": [(t.id, f"{t.passes} runs in a row") for t in trends.recovered],
        "Coverage": [
            (f"{run.coverage:g}%", f"{run.date} {run.commit[:12]}".strip())
            for run in [run for run in trends.runs if run.coverage is not None][-10:]
        ],
    }
    return ((title, lines) for title, lines in found.items() if lines)
