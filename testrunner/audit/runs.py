"""What recorded runs show of each class: where its tests ran, and where they were skipped."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from testrunner import events
from testrunner.audit.census import Entry
from testrunner.ids import TestId, class_of
from testrunner.model.results import DeviceUse, Outcome, Status
from testrunner.planning.plan import read_plan
from testrunner.reporting.layout import PLAN
from testrunner.reporting.recorded import distinct_runs, open_report, reports_in
from testrunner.selection import Job, LeftOut
from testrunner.support.records import frozen

_NOT_RUN = (Outcome.SKIPPED, Outcome.NOT_RUN)


@dataclass(eq=False)
class Report:
    directory: str
    job: Job
    is_whole: bool  # It has all that its job takes from the files in it.


@dataclass(frozen=True, slots=True)
class Observation:
    report: Report
    id: str
    outcome: Outcome
    message: str
    seconds: float
    device_use: DeviceUse

    @property
    def has_passed(self) -> bool:
        return self.outcome in (Outcome.PASSED, Outcome.XFAILED, Outcome.XPASSED)


@frozen
class NeverRun:
    id: str
    is_skipped: bool  # Otherwise every job has left it out.
    reason: str


class Runs:
    def __init__(self, directories: Iterable[str]) -> None:
        self._seen: defaultdict[str, defaultdict[str, list[Observation]]]  # By file and class.
        self._seen = defaultdict(lambda: defaultdict(list))
        self._stopped: dict[str, str] = {}  # Why a file ran nothing.
        self.reports = list(map(self._read, distinct_runs(reports_in(directories))))

    def of(self, entry: Entry, file: str) -> dict[str, list[Observation]]:
        """Groups results by the test in the source that each comes from, or else under ""."""
        found: dict[str, list[Observation]] = {name: [] for name in entry.tests}
        tests = set(entry.tests)
        for name, observations in self._seen.get(file, {}).items():
            if name == entry.name or (entry.devices and _is_variant(name, entry.name)):
                for observation in observations:
                    found.setdefault(_origin(observation.id, tests), []).append(observation)
        return found

    def classes(self) -> Iterator[tuple[str, list[Observation]]]:
        """Yields the id and the results of each class as it ran, generated classes included."""
        for file, classes in self._seen.items():
            for name, observations in classes.items():
                yield str(TestId(file, name)), observations

    def never_run(self, entries: Sequence[Entry], files: Iterable[str]) -> list[NeverRun]:
        """Reports only count what a job leaves out, so those tests are named from the source."""
        found = [test for file in files for test in self._never_run_in(file)]
        for entry in entries:
            file = entry.runs_through or entry.file
            reason = self._stopped.get(file, f"it is in no report ({entry.kind})")
            unseen = (name for name, results in self.of(entry, file).items() if not results)
            found += (NeverRun(f"{entry.id}::{name}", False, reason) for name in unseen)
        return sorted(found, key=lambda test: test.id)

    def _never_run_in(self, file: str) -> Iterator[NeverRun]:
        for observations in self._seen.get(file, {}).values():
            ran = {seen.id for seen in observations if seen.outcome not in _NOT_RUN}
            idle: defaultdict[str, list[Observation]] = defaultdict(list)
            for seen in (seen for seen in observations if seen.id not in ran):
                idle[seen.id].append(seen)
            for test, each in idle.items():
                is_skipped = any(seen.outcome is Outcome.SKIPPED for seen in each)
                yield NeverRun(test, is_skipped, "; ".join(dict.fromkeys(s.message for s in each)))

    def _read(self, directory: str) -> Report:
        started, stream = open_report(directory)
        is_share = started.shard[1] > 1 or (bool(started.build) and not started.merged)
        report = Report(directory, started.job, is_whole=False)
        is_cut = is_share or started.is_partial or _names_tests(Path(directory, PLAN))
        for event in stream:
            match event:
                case events.TestFinished(result=result):
                    message = result.message if result.outcome in _NOT_RUN else ""
                    observation = Observation(
                        report,
                        result.id,
                        result.outcome,
                        message,
                        result.duration,
                        result.device_use,
                    )
                    classes = self._seen[TestId.parse(result.id).file]
                    classes[class_of(result.id)].append(observation)
                case events.UnitSelected(left_out=left_out):
                    is_cut |= LeftOut.DESELECTED in left_out
                case events.UnitFinished(file=events.MERGE):
                    is_cut |= not event.is_shards_failure
                case events.UnitFinished(file=file) if why := event.skipped or event.error:
                    fate = "was skipped" if event.skipped else "failed"
                    self._stopped[file] = f"its file {fate}: {why.strip().splitlines()[-1]}"
                case events.RunFinished(status):
                    report.is_whole = not is_cut and status is not Status.INTERRUPTED
        return report


def _names_tests(plan: Path) -> bool:
    shards = read_plan(str(plan)).shards if plan.is_file() else ()
    return any(unit.select for shard in shards for unit in shard)


def _is_variant(name: str, template: str) -> bool:
    """PyTorch appends the device, in capitals."""
    return name.startswith(template) and name.removeprefix(template).isupper()


def _origin(test_id: str, tests: Container[str]) -> str:
    """Finds the test's name in the source. Generators append each parameter after a `_`."""
    name = TestId.parse(test_id).method
    while name and name not in tests:
        name = name.rpartition("_")[0]
    return name
