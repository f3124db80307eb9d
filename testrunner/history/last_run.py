"""What failed last time in this checkout, for `--lf`."""

from collections.abc import Collection
from dataclasses import field
from pathlib import Path

from testrunner import events
from testrunner.ids import TestId
from testrunner.model.results import Outcome
from testrunner.support.disk.cache import Cache
from testrunner.support.records import frozen


@frozen
class _Stored:
    schema: int = 1
    failed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    jobs: dict[str, str] = field(default_factory=dict)  # The job in which each file last failed.


class LastRun:
    def __init__(self, state: Path, whole: Collection[str] = ()) -> None:
        """`whole` are the files of which the coming run takes every test of its job."""
        self._cache = Cache(state / "last-run.json", _Stored)
        stored = self._cache.load()
        self.before = stored.failed  # Test ids by file. A file with no ids had an error.
        self._jobs = dict(stored.jobs)
        self._job = ""
        self._whole = set(whole)
        self._not_seen_again = {file: set(ids) for file, ids in self.before.items()}
        self._failed = {file: dict.fromkeys(ids) for file, ids in self.before.items()}
        self._broken = {file for file, ids in self.before.items() if not ids}
        self._seen: set[str] = set()

    def forget(self) -> None:
        self._cache.remove()
        self.before = {}

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TestFinished):
            self._not_seen_again.get(event.file, set()).discard(event.result.id)
        match event:
            case events.RunStarted(job=job):
                self._job = job.name
            case events.TestFinished(_, file, result) if result.outcome.is_failure:
                self._failed.setdefault(file, {})[result.id] = None
                self._jobs[file] = self._job
            case events.TestFinished(_, file, result) if result.outcome is not Outcome.NOT_RUN:
                self._failed.get(file, {}).pop(result.id, None)
            # A failure that the runner caused is forgotten: rerun by itself the test would always
            # fail, and under pytest it has not failed at all.
            case events.TestJudged(id=test_id, is_excused=True) if event.diagnosis.is_own_doing:
                self._failed.get(TestId.parse(test_id).file, {}).pop(test_id, None)
            case events.UnitFinished(_, file):
                if event.error:
                    self._broken.add(file)
                elif event.complete and file not in self._seen:
                    self._broken.discard(file)
                self._seen.add(file)
                if event.error or not event.complete:
                    self._whole.discard(file)
            case events.RunFinished():
                self._forget_removed_tests()
                failed = {file: tuple(ids) for file, ids in self._failed.items() if ids}
                jobs = {file: job for file, job in self._jobs.items() if file in failed}
                self._cache.save(
                    _Stored(failed=failed | dict.fromkeys(self._broken, ()), jobs=jobs)
                )

    def _forget_removed_tests(self) -> None:
        for file in self._whole & self._seen & self._not_seen_again.keys():
            if self._jobs.get(file, self._job) == self._job:
                for test_id in self._not_seen_again[file]:
                    self._failed[file].pop(test_id, None)
