"""One side of a comparison: the reports of all jobs at one commit."""

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError
from testrunner.ids import TestId, without_parameters
from testrunner.metadata import Frequency
from testrunner.model.results import ExitCode, Outcome, Result
from testrunner.planning.plan import read_plan
from testrunner.reporting.layout import PLAN
from testrunner.reporting.recorded import distinct_runs, open_report, reports_in
from testrunner.reporting.trust import selecting_arguments
from testrunner.selection import Choice, Job
from testrunner.support.wording import error_line

# PyTorch's CI tells its jobs apart by these.
_JOB_VARIABLES = ("BUILD_ENVIRONMENT", "TEST_CONFIG")
_NOT_CALLED = "[NOTRUN]"  # How pytest begins its reason for `xfail(run=False)`.


class State(IntEnum):
    """Where a job has several results for one id, the highest holds."""

    NOT_RUN = 0
    SKIPPED = 1
    RAN = 2
    FAILED = 3


@dataclass(frozen=True, slots=True)
class Seen:
    state: State
    reason: str = ""

    @property
    def has_run(self) -> bool:
        return self.state >= State.RAN


_RAN = Seen(State.RAN)


@dataclass
class JobRecord:
    job: Job
    tests: dict[str, Seen] = field(default_factory=dict)
    idle_files: dict[str, Seen] = field(default_factory=dict)  # Files skipped or with an error.
    choices: dict[str, Choice] = field(default_factory=dict)  # The key is a class or a function.
    paths: set[str] = field(default_factory=set)  # The arguments that narrow it to some files.
    filters: set[str] = field(default_factory=set)  # The arguments that narrow it to some tests.
    planned: set[tuple[str, tuple[str, ...]]] = field(default_factory=set)  # Files, with ids.

    def choice_for(self, test_id: str) -> Choice | None:
        own = self.choices.get(without_parameters(test_id))
        return own or self.choices.get(str(TestId.parse(test_id).parent))

    def frequency_of(self, test_id: str) -> Frequency:
        choice = self.choice_for(test_id)
        return choice.frequency if choice else Frequency.PULL

    def lacks_devices_for(self, test_id: str) -> bool:
        """Whether the job has left the test out since it needs more devices."""
        choice = self.choice_for(test_id)
        return bool(choice and choice.reason.endswith(f"the job has {self.job.device_count}"))


@dataclass
class Side:
    path: str
    jobs: dict[str, JobRecord] = field(default_factory=dict)  # By name.

    def ids(self) -> set[str]:
        return {test_id for record in self.jobs.values() for test_id in record.tests}

    def of(self, test_id: str) -> dict[str, Seen]:
        """The test's result in each job that has it."""
        records = self.jobs.items()
        return {name: job.tests[test_id] for name, job in records if test_id in job.tests}

    def as_jobs_of(self, other: "Side") -> "Side":
        """Keeps only the tests that the jobs of `other` would take, under those jobs' names."""
        jobs = {}
        for name, theirs in other.jobs.items():
            wanted = theirs.job
            joint = jobs[name] = JobRecord(wanted)
            for ours in sorted(self.jobs.values(), key=lambda record: record.job.device_count):
                if (ours.job.device, ours.job.hardware) != (wanted.device, wanted.hardware):
                    continue
                has_more_devices = ours.job.device_count > wanted.device_count
                for test_id, seen in ours.tests.items():
                    # A test may skip for lack of devices, so the result of a job with fewer holds.
                    if has_more_devices and (
                        test_id in joint.tests or theirs.lacks_devices_for(test_id)
                    ):
                        continue
                    if not wanted.frequencies or ours.frequency_of(test_id) in wanted.frequencies:
                        _note(joint.tests, test_id, seen)
                joint.choices.update(ours.choices)
                joint.paths |= ours.paths
                joint.filters |= ours.filters
                joint.planned |= ours.planned
        if not any(record.tests for record in jobs.values()):
            raise UsageError(f"{self.path} has no test that a job of {other.path} would take")
        return replace(self, jobs=jobs)


def read_side(path: str) -> Side:
    """Refuses reports that lack tests which their jobs have."""
    if not os.path.isdir(path):
        raise UsageError(f"{path}: there is no such directory")
    starts = distinct_runs(reports_in([path]))
    _require_all_shards(path, list(starts.values()))
    side = Side(path)
    for directory, started in starts.items():
        record = side.jobs.setdefault(_job_name(started), JobRecord(started.job))
        if started.job.device_count > record.job.device_count:
            record.job = started.job  # Jobs that differ only in this number have one record.
        _require_whole_start(directory, started)
        _read_narrowing(directory, started, record)
        _read_results(directory, record)
    return side


def require_alike(base: Side, new: Side) -> None:
    """A test that a narrowed run leaves out is not lost, and one that it never had may be."""
    old_paths, old_filters, old_planned = _narrowing(base)
    new_paths, new_filters, new_planned = _narrowing(new)
    names_more_files = bool(new_paths) and new_planned >= old_planned
    if old_filters == new_filters and (old_paths == new_paths or names_more_files):
        return
    old, now = (
        f"is narrowed by {' '.join(sorted(words))}" if words else "is whole"
        for words in (old_paths | old_filters, new_paths | new_filters)
    )
    raise UsageError(f"{base.path} {old}, and {new.path} {now}; run both with the same arguments")


def _narrowing(side: Side) -> tuple[set[str], set[str], set[object]]:
    records = side.jobs.values()
    return (
        {word for record in records for word in record.paths},
        {word for record in records for word in record.filters},
        {unit for record in records for unit in record.planned},
    )


def _job_name(run: events.RunStarted) -> str:
    variables = (run.recipe.variables.get(name, "") for name in _JOB_VARIABLES)
    details = ", ".join(word for word in (*run.job.hardware, *variables) if word)
    return f"{run.job.name} ({details})" if details else run.job.name


def _require_all_shards(path: str, runs: Sequence[events.RunStarted]) -> None:
    """Jobs that differ only in their machines have one name and plan, and as many of each shard."""
    found: defaultdict[tuple[str, str, int], Counter[int]] = defaultdict(Counter)
    for run in runs:
        found[_job_name(run), run.digest, run.shard[1]][run.shard[0]] += 1
    for (name, _, count), indexes in found.items():
        most = max(indexes.values())
        for index in range(1, count + 1):
            if indexes[index] < most:
                raise UsageError(f"{path}: shard {index} of {count} of {name} is missing")


def _require_whole_start(directory: str, run: events.RunStarted) -> None:
    if run.build and not run.merged:
        raise UsageError(
            f"{directory} is of one runner in build {run.build}; give the report of merge --queue"
        )
    if run.is_partial or run.unaffected or "--only-expected-failures" in run.rerun:
        raise UsageError(f"{directory} is narrowed: that run took only some of its tests")


def _read_narrowing(directory: str, run: events.RunStarted, record: JobRecord) -> None:
    if selection := selecting_arguments(run.recipe.pytest_args):
        record.filters.add(selection)
    record.paths.update(run.narrowing)
    if not Path(directory, PLAN).is_file():
        return
    plan = read_plan(str(Path(directory, PLAN)))
    planned = {(unit.file, unit.select) for shard in plan.shards for unit in shard}
    record.planned |= planned
    if plan.is_narrowed and not run.narrowing:
        record.paths.add(f"a choice of {len(planned)} files ({plan.digest})")


def _read_results(directory: str, record: JobRecord) -> None:
    stop = ""
    is_incomplete = False
    ending = None
    failures: dict[str, Seen] = {}
    for event in open_report(directory)[1]:
        match event:
            case events.TestFinished(result=result):
                seen = _seen(result)
                is_incomplete |= seen.state is State.NOT_RUN
                if seen.state is State.FAILED:
                    failures[result.id] = seen  # It is noted at the end, unless it is excused.
                    seen = _RAN
                _note(record.tests, result.id, seen)
            case events.TestJudged(id=test_id, is_excused=True):
                failures.pop(test_id, None)
            case events.UnitSelected(choices=choices):
                record.choices.update((choice.scope, choice) for choice in choices)
            case events.UnitFinished(file=events.MERGE, error=str(problem)):
                if not event.is_shards_failure:
                    headline = problem.partition("\n")[0].removesuffix(":")
                    raise UsageError(f"{directory} is no whole job: {headline}")
            case events.UnitFinished():
                is_incomplete |= not event.complete
                record.idle_files.update(_idle_file(event))
            case events.RunStopping(reason):
                stop = reason
            case events.RunFinished():
                ending = event
    if ending is None or ending.exit_code in (ExitCode.INTERRUPTED, ExitCode.USAGE):
        raise UsageError(f"{directory} is unfinished")
    if stop and is_incomplete:
        raise UsageError(f"{directory} was stopped before its end: {stop}")
    record.tests.update(failures)


def _idle_file(event: events.UnitFinished) -> Iterator[tuple[str, Seen]]:
    if event.skipped:
        yield event.file, Seen(State.SKIPPED, f"its file is skipped: {event.skipped}")
    elif error := event.error or event.import_error:
        yield event.file, Seen(State.NOT_RUN, f"its file has an error: {error_line(error)}")


def _seen(result: Result) -> Seen:
    if result.outcome.is_failure:
        return Seen(State.FAILED, result.message)
    if result.outcome is Outcome.NOT_RUN:
        return Seen(State.NOT_RUN, f"it was not run: {result.message}".removesuffix(": "))
    is_uncalled = result.outcome is Outcome.XFAILED and result.message.startswith(_NOT_CALLED)
    if result.outcome is Outcome.SKIPPED or is_uncalled:
        return Seen(State.SKIPPED, sys.intern(result.message))
    return _RAN


def _note(tests: dict[str, Seen], test_id: str, seen: Seen) -> None:
    if test_id not in tests or seen.state > tests[test_id].state:
        # With interning, all jobs of both sides share one copy of each id.
        tests[sys.intern(test_id)] = seen
