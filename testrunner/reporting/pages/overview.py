"""A recorded run, arranged for the page and the summary."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from testrunner import events
from testrunner.ids import TestId, class_of
from testrunner.model.results import ExitCode, Leak, Outcome, Result
from testrunner.model.verdicts import Verdict
from testrunner.reporting.command_lines import rerun_line
from testrunner.reporting.failure_groups import Causes
from testrunner.reporting.leaks import LeakSites, leaks_in
from testrunner.reporting.pass_rates import PassRates
from testrunner.reporting.text.diagnoses import since
from testrunner.support.machine import summary_of

_MOST_DETAILS = 500


@dataclass
class Failure:
    id: str
    outcome: str
    message: str
    detail: str
    command: str
    machine: str = ""
    leaks: tuple[Leak, ...] = ()
    judged: events.TestJudged | None = None
    history: str = ""

    @property
    def is_excused(self) -> bool:
        return bool(self.judged and self.judged.is_excused)

    @property
    def verdict(self) -> str:
        verdict = self.judged.diagnosis.verdict if self.judged else None
        return verdict.value if verdict else ""


@dataclass
class Span:
    """The time in which one worker, or one retry, ran."""

    file: str
    shard: int
    start: float
    end: float
    devices: tuple[str, ...]
    tests: int = 0
    has_failed: bool = False
    is_open: bool = True
    import_seconds: float = 0.0
    peak_memory: int = 0
    is_retry: bool = False
    shards_seed: int | None = None


@dataclass
class Overview:
    run: events.RunStarted
    ending: events.RunFinished | None = None
    # Each test is a tuple of id, outcome, seconds and shard, since there may be very many.
    tests: list[tuple[str, str, float, int]] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    spans: dict[int, Span] = field(default_factory=dict)
    retries: list[Span] = field(default_factory=list)
    shards: dict[int, events.ShardMerged] = field(default_factory=dict)
    class_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    leaks: LeakSites = field(default_factory=LeakSites)
    samples: list[events.Sampled] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    rates: PassRates = field(default_factory=PassRates)
    causes: Causes = field(default_factory=Causes)
    running: dict[int, str] = field(default_factory=dict)
    coverage: float | None = None
    _pending: dict[str, int] = field(default_factory=dict)

    @property
    def is_partial(self) -> bool:
        return any(shard.duration is None for shard in self.shards.values())

    @property
    def status(self) -> str:
        if self.ending and self.ending.exit_code is ExitCode.NOTHING_SELECTED:
            return "empty"
        return self.ending.status.value if self.ending else "partial"

    @property
    def seconds(self) -> float:
        ends = [span.end for span in self.spans.values()]
        return self.ending.duration if self.ending else max(ends, default=0.0)

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(outcome for _, outcome, _, _ in self.tests)
        counts -= Counter(failure.outcome for failure in self.standing(is_excused=True))
        return {
            outcome.value: counts[outcome.value] for outcome in Outcome if counts[outcome.value]
        }

    def standing(self, is_excused: bool = False) -> list[Failure]:
        return [failure for failure in self.failures.values() if failure.is_excused is is_excused]

    def take(self, event: events.Event) -> None:
        self.rates.take(event)
        self.causes.take(event)
        self.leaks.add(leaks_in(event))
        match event:
            case events.UnitStarted(unit, file):
                shard = event.shard or self.run.shard[0]
                self.spans[unit] = Span(
                    file, shard, event.at, event.at, event.devices, shards_seed=event.shards_seed
                )
            case events.UnitCollected(unit, tests):
                self._pending.update(dict.fromkeys(tests, unit))
            case events.UnitGave(_, tests):
                for test_id in tests:
                    self._pending.pop(test_id, None)
            case events.TestStarted(unit, test_id):
                self.running[unit] = test_id
            case events.TestFinished(unit, file, result):
                self._test_finished(unit, file, result)
            case events.TestRetried(_, result) if result.outcome.is_failure:
                self.failures.setdefault(result.id, self._failure(0, result))
            case events.TestJudged(id=test_id) if test_id in self.failures:
                failure = self.failures[test_id]
                failure.judged = event
                if event.seconds:
                    start = event.at - event.seconds
                    shard = self._shard_of(event.unit)
                    self.retries.append(Span(test_id, shard, start, event.at, (), is_retry=True))
                # Alone, a victim would pass.
                if event.diagnosis.verdict is Verdict.ORDER_DEPENDENT and event.command:
                    failure.command = event.command
            case events.LastPassed(test_id) if test_id in self.failures:
                self.failures[test_id].history = since(
                    event, self.run.recipe.machine.get("commit", "")
                )
            case events.UnitFinished():
                self._unit_finished(event)
            case events.ShardMerged(index):
                self.shards[index] = event
            case events.Sampled():
                self.samples.append(event)
            case events.Notice(text) | events.RunStopping(text):
                self.notices.append(text)
            case events.CoverageMeasured(percent):
                self.coverage = percent
            case events.GateFailed(gate, reason):
                message = reason.partition("\n")[0]
                self.failures[gate] = Failure(gate, "error", message, reason, "")
            case events.RunFinished():
                self.ending = event

    def _test_finished(self, unit: int, file: str, result: Result) -> None:
        self.running.pop(unit, None)
        self._pending.pop(result.id, None)
        self.class_seconds[str(TestId(file, class_of(result.id)))] += result.duration
        self.tests.append((result.id, result.outcome.value, result.duration, self._shard_of(unit)))
        if result.outcome.is_failure:
            self.failures[result.id] = self._failure(unit, result)
        if span := self.spans.get(unit):
            span.tests += 1
            span.end += result.duration  # This is an estimate until the worker's own end is known.
            span.has_failed |= result.outcome.is_failure

    def _unit_finished(self, event: events.UnitFinished) -> None:
        if span := self.spans.get(event.unit):
            span.end = max(event.at, span.start + event.duration)
            span.is_open = False
            span.import_seconds = event.import_seconds
            span.peak_memory = event.peak_memory
            span.has_failed |= bool(event.error)
        # A shard's own failures say more than that it failed.
        if event.error and not (event.is_shards_failure and self.standing()):
            message = event.error.partition("\n")[0].removesuffix(":")
            command = self._rerun(event.unit, event.file)
            failure = Failure(event.file, "error", message, event.error, command)
            self.failures[f"{event.unit} {event.file}"] = failure

    def _failure(self, unit: int, result: Result) -> Failure:
        is_kept = len(self.failures) < _MOST_DETAILS
        detail = result.detail if is_kept else "Its output is in events.jsonl and junit.xml."
        facts = (result.outcome.value, result.message, detail, self._rerun(unit, result.id))
        return Failure(result.id, *facts, result.machine, result.leaks)

    def _rerun(self, unit: int, test_id: str) -> str:
        seed = self.spans[unit].shards_seed if unit in self.spans else None
        return rerun_line(self.run, test_id, seed)

    def _shard_of(self, unit: int) -> int:
        return self.spans[unit].shard if unit in self.spans else self.run.shard[0]

    def close(self) -> None:
        for test_id, unit in self._pending.items():
            self.tests.append((test_id, Outcome.NOT_RUN.value, 0.0, self._shard_of(unit)))
        if not self.shards:
            run = self.run
            seconds = self.ending.duration if self.ending else None
            machine = summary_of(run.recipe.machine)
            self.shards[run.shard[0]] = events.ShardMerged(
                run.shard[0], run.workers, seconds, machine, run.runner
            )


def read_overview(started: events.RunStarted, stream: Iterable[events.Event]) -> Overview:
    overview = Overview(started)
    overview.take(started)
    for event in stream:
        overview.take(event)
    overview.close()
    return overview
