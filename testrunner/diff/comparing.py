"""Works out what has become of each test between the reports of two commits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from testrunner.diff.moves import find_moves
from testrunner.diff.sides import Seen, Side, State, read_side, require_alike
from testrunner.ids import TestId, without_parameters
from testrunner.support.wording import matches

_GONE = "no job has it"


@dataclass(frozen=True, slots=True)
class Change:
    id: str
    reason: str = ""
    to: tuple[str, ...] = ()  # The test's new ids, if it has moved.
    ran_in: tuple[str, ...] = ()  # The jobs that ran it on the old side.
    runs_in: tuple[str, ...] = ()  # The jobs that run it on the new side.
    accepted: bool = False

    @property
    def is_loss(self) -> bool:
        return bool(self.ran_in) and not (self.runs_in or self.accepted)


@dataclass
class Diff:
    base: Side
    new: Side
    lost: list[Change] = field(default_factory=list)
    newly_skipped: list[Change] = field(default_factory=list)
    moved: list[Change] = field(default_factory=list)
    added: list[Change] = field(default_factory=list)
    newly_failing: list[Change] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)  # Accepted losses that match no test.

    @property
    def losses(self) -> list[Change]:
        return [change for change in (*self.lost, *self.newly_skipped) if change.is_loss]


def compare(base_path: str, new_path: str, accepted: Sequence[str], has_fewer_jobs: bool) -> Diff:
    base, new = read_side(base_path), read_side(new_path)
    if has_fewer_jobs:
        base = base.as_jobs_of(new)
    require_alike(base, new)
    return Comparison(base, new, accepted).diff


class Comparison:
    def __init__(self, base: Side, new: Side, accepted: Sequence[str] = ()) -> None:
        self.diff = Diff(base, new)
        self._base = base
        self._new = new
        self._accepted = accepted
        self._used: set[str] = set()
        self._job_lists: dict[tuple[str, ...], tuple[str, ...]] = {}
        old_ids, new_ids = base.ids(), new.ids()
        jobs = (record.job for side in (base, new) for record in side.jobs.values())
        devices = sorted({job.device_type for job in jobs if job.device_type})
        self._moves = find_moves(old_ids - new_ids, new_ids - old_ids, devices)
        before = _untaken_classes(base)
        self._untaken: defaultdict[str, list[str]] = defaultdict(list)  # By file.
        for scope, reason in _untaken_classes(new).items():
            file, name = TestId.parse(scope)
            if scope not in before:
                self._untaken[file].append(f"no job takes {name} ({reason})")

        for test_id in sorted(old_ids):
            self._follow(test_id)
        earlier = {new: old for old, found in self._moves.successors.items() for new in found}
        for test_id in sorted(new_ids):
            seen = new.of(test_id)
            if test_id not in old_ids and test_id not in earlier:
                self.diff.added.append(Change(test_id, runs_in=self._running(seen.items())))
            self._note_failure(test_id, seen, earlier.get(test_id, test_id))
        self.diff.unused = [entry for entry in accepted if entry not in self._used]

    def _follow(self, test_id: str) -> None:
        ran_in = self._running(self._base.of(test_id).items())
        to = self._moves.successors.get(test_id, ())
        if not (ran_in or to):
            return
        now = [pair for each in to or [test_id] for pair in self._new.of(each).items()]
        if not now:
            file = TestId.parse(test_id).file
            jobs = self._new.jobs.items()
            now = [(name, job.idle_files[file]) for name, job in jobs if file in job.idle_files]
        runs_in = self._running(now)
        left = [job for job in ran_in if job not in runs_in]
        skips = {job: seen.reason for job, seen in now if seen.state is State.SKIPPED}
        if runs_in or not ran_in:
            skips = {job: skips[job] for job in left if job in skips}
        accepted = bool(ran_in) and not runs_in and self._is_accepted(test_id)
        facts = (to, ran_in, runs_in, accepted)
        if skips:
            reason = "; ".join(dict.fromkeys(skips.values()))
            self.diff.newly_skipped.append(Change(test_id, reason, *facts))
        elif ran_in and not runs_in:
            self.diff.lost.append(Change(test_id, self._why_lost(test_id, ran_in, now), *facts))
        elif to or left:
            self.diff.moved.append(Change(test_id, "", *facts))

    def _why_lost(self, test_id: str, ran_in: Sequence[str], now: list[tuple[str, Seen]]) -> str:
        # What has gone wrong in just one job does not explain why the others lack it.
        if now and {job for job, _ in now}.issuperset(self._new.jobs.keys() & ran_in):
            return now[0][1].reason
        if self._new.jobs.keys().isdisjoint(ran_in):
            return f"{self._new.path} has no report of {' or '.join(ran_in)}"
        for job in ran_in:
            choice = self._new.jobs[job].choice_for(test_id) if job in self._new.jobs else None
            if choice and not choice.selected:
                return f"it is left out ({choice.reason})"
        if namesake := self._moves.doubts.get(test_id):
            return f"it may have become {namesake}, but that is doubtful"
        if untaken := self._untaken.get(TestId.parse(test_id).file):
            return f"{_GONE}, and {untaken[0]}"
        return _GONE

    def _note_failure(self, test_id: str, now: dict[str, Seen], old_id: str) -> None:
        failures = {job: seen.reason for job, seen in now.items() if seen.state is State.FAILED}
        before = self._base.of(old_id) if failures else {}
        has_failed = any(seen.state is State.FAILED for seen in before.values())
        for job, reason in failures.items():
            # In a job that is new to it, it is judged by all the others.
            is_known = before[job].state is State.FAILED if job in before else has_failed
            if not is_known:
                ran_in, runs_in = self._running(before.items()), self._running(now.items())
                self.diff.newly_failing.append(Change(test_id, reason, (), ran_in, runs_in))
                return

    def _running(self, results: Iterable[tuple[str, Seen]]) -> tuple[str, ...]:
        jobs = tuple(sorted({job for job, seen in results if seen.has_run}))
        return self._job_lists.setdefault(jobs, jobs)  # Most tests then share one tuple.

    def _is_accepted(self, test_id: str) -> bool:
        """An entry is a test, or a function, a class or a file that has it."""
        names = [test_id, *map(str, TestId.parse(test_id).scopes)]
        entries = {e for e in self._accepted if any(matches(name, e) for name in names)}
        self._used |= entries
        return bool(entries)


def _untaken_classes(side: Side) -> dict[str, str]:
    """Maps each class that every job leaves out to one job's reason."""
    choices = [choice for record in side.jobs.values() for choice in record.choices.values()]
    untaken = {choice.scope: choice.reason for choice in choices if not choice.selected}
    if untaken:
        for test_id in side.ids():
            untaken.pop(without_parameters(test_id), None)
            untaken.pop(str(TestId.parse(test_id).parent), None)
    return untaken
