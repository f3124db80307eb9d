"""Joins the event streams of a job's shards, and checks that each test ran exactly once."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from testrunner import events
from testrunner.model.results import ExitCode, Outcome
from testrunner.reporting.trust import selecting_arguments
from testrunner.selection import Grounds
from testrunner.support.machine import summary_of
from testrunner.support.records import frozen
from testrunner.support.wording import at_most, counted

_MOST_NAMED = 50
_OF_ONE_SHARD = (
    events.Notice,
    events.StillRunning,
    events.RunStopping,
    events.RetryStarted,
    events.CoverageMeasured,
    events.LastPassed,
    events.PluginOutput,
    events.SuiteCollected,
    events.Relayed,
    events.GateFed,
    events.CoverageLimit,
)


@frozen
class Shard:
    name: str  # Its directory; or in a build, its runner.
    started: events.RunStarted
    stream: Iterator[events.Event]

    def __str__(self) -> str:
        return self.started.runner or f"shard {self.started.shard[0]} ({self.name})"


class Merger:
    def __init__(
        self,
        shards: Sequence[Shard],
        emit: events.Consumer,
        problems: Iterable[str],
        expected: Iterable[str] = (),
    ) -> None:
        """Merge the shards, adding to the known `problems` and to the `expected` tests."""
        self.problems = list(problems)
        # For each shard that nothing else has failed, why its session did not accept it.
        self.objections: dict[str, str] = {}
        self.coverage_limit: events.CoverageLimit | None = None
        self._shards = shards
        self._collected: dict[str, dict[str, tuple[int, str]]] = {}  # By shard.
        # The files that each shard has run.
        self._files: defaultdict[str, set[str]] = defaultdict(set)
        self._shards_failures: set[str] = set()  # The problems that only say that a shard failed.
        self.endings: list[events.RunFinished] = []
        self._numbers = itertools.count(1)
        self._emit = emit
        # How often each test should run: more than once if a plugin gives tests the same id.
        self._expected = dict.fromkeys(expected, 1)
        self._ran: defaultdict[str, list[str]] = defaultdict(list)
        self._grounds: dict[str, Grounds] = {}  # By shard, for all its units together.
        for shard in shards:
            self._take(shard)
        self.problems += dict.fromkeys(self._unequal_selections(shards))
        self.problems += listing(
            "the shards collected other tests in {}", "file", self._unequal_collections()
        )
        ran = self._ran
        never = [test for test in self._expected if not ran.get(test)]
        twice = [
            f"{test} ({', '.join(places)})"
            for test, places in ran.items()
            if len(places) > self._expected.get(test, 1)
        ]
        self.problems += listing("{} never ran", "test", never)
        self.problems += listing("{} ran more than once", "test", twice)

    def conclude(self) -> None:
        """Emit the problems. Call this once `objections` has only those that stand."""
        for shard in self._shards:
            if reason := self.objections.get(shard.name):
                self._emit(events.GateFailed(events.SESSION_GATE, reason))
                self._note_failure_of(shard)
        for problem in self.problems:
            finding = events.UnitFinished(next(self._numbers), events.MERGE, error=problem)
            self._emit(replace(finding, is_shards_failure=problem in self._shards_failures))

    def _note_failure_of(self, shard: Shard) -> None:
        self.problems.append(f"{shard} failed")
        self._shards_failures.add(self.problems[-1])

    def _unequal_collections(self) -> Iterator[str]:
        """Files in which one shard has found a test that the shard which ran them may lack."""
        shards = [shard for shard in self._shards if shard.name in self._collected]
        for file in {file for files in self._collected.values() for file in files}:
            found = {s.name: self._collected[s.name].get(file, (0, "")) for s in shards}
            owners = [shard for shard in shards if file in self._files[shard.name]]
            others = [shard for shard in shards if file not in self._files[shard.name]]
            for owner, other in itertools.product(owners, others):
                ours, theirs = found[owner.name], found[other.name]
                if ours != theirs and ours[0] <= theirs[0]:
                    what = theirs[0] if ours[0] < theirs[0] else "others"
                    ran = f"{owner} ran it with {counted(ours[0], 'test')}"
                    yield f"{file}: {ran}, and {other} found {what}"
                    break

    def _unequal_selections(self, shards: Sequence[Shard]) -> Iterator[str]:
        """A test is lost if its shard left it out on grounds that another shard does not have."""
        most = max(shards, key=lambda shard: shard.started.job.device_count)
        known = [(s, self._grounds[s.name]) for s in shards if s.name in self._grounds]
        for shard, ours in known:
            if 0 < ours.devices <= most.started.job.device_count:
                yield (
                    f"{shard} left out tests that need {ours.devices} devices, since it had "
                    f"{shard.started.job.device_count}; {most} had {most.started.job.device_count}"
                )
            for name, (other, theirs) in itertools.product(ours.used, known):
                here, there = (grounds.values.get(name, "none") for grounds in (ours, theirs))
                if here != there:
                    yield (
                        f"{shard} left out tests, and the {name} differ: "
                        f"it has {here}, and {other} has {there}"
                    )
                    break

    def _take(self, shard: Shard) -> None:
        numbers: defaultdict[int, int] = defaultdict(self._numbers.__next__)
        collected: defaultdict[int, Counter[str]] = defaultdict(Counter)
        open_units = Counter({f: shard.started.parts.get(f, 1) for f in shard.started.estimates})
        ending = None
        place = f"{shard.started.noun} {shard.started.shard[0]}"
        failures: set[str] = set()
        objection = ""
        for event in shard.stream:
            _note_failures(event, failures)
            match event:
                case events.GateFailed(events.SESSION_GATE, reason):
                    objection = reason
                    continue
                case events.SuiteCollected(files):
                    self._collected[shard.name] = files
                case events.CoverageLimit():
                    self.coverage_limit = event
                case events.UnitCollected(unit, tests) | events.UnitLeft(unit, tests):
                    collected[unit].update(tests)
                    self._expected.update((test, collected[unit][test]) for test in tests)
                case events.UnitSelected(grounds=grounds) if grounds:
                    self._grounds[shard.name] = _joined(self._grounds.get(shard.name), grounds)
                case events.TestFinished(result=result) if result.outcome is Outcome.NOT_RUN:
                    self._expected.setdefault(result.id, 1)
                case events.TestFinished(result=result):
                    self._ran[result.id].append(place)
                case events.WorkTaken(file, units):
                    open_units[file] += units
                case events.UnitStarted(_, file, is_joining=True):
                    open_units[file] += 1
                case events.UnitFinished(unit, file):
                    collected.pop(unit, None)
                    self._files[shard.name].add(file)
                    open_units[file] += event.follow_ups
                    if event.complete:
                        open_units[file] -= 1
                case events.RunFinished():
                    ending = event
                    self.endings.append(event)
            if not isinstance(event, (*_OF_ONE_SHARD, events.RunStarted, events.RunFinished)):
                changes: Any = {"unit": numbers[event.unit]} if hasattr(event, "unit") else {}
                if isinstance(event, events.UnitStarted):
                    changes.update(shard=shard.started.shard[0], shards_seed=shard.started.seed)
                self._emit(replace(event, **changes))
        started = shard.started
        machine = summary_of(started.recipe.machine)
        seconds = ending.duration if ending else None
        self._emit(
            events.ShardMerged(started.shard[0], started.workers, seconds, machine, started.runner)
        )
        if ending is None or ending.exit_code is ExitCode.INTERRUPTED:
            self.problems.append(f"{shard} is unfinished")
        elif objection and not failures:
            self.objections[shard.name] = objection
            objection = ""
        elif ending.exit_code not in (ExitCode.PASSED, ExitCode.NOTHING_SELECTED):
            self._note_failure_of(shard)
        if objection:
            self._emit(events.GateFailed(events.SESSION_GATE, objection))
        unfinished = [file for file, count in open_units.items() if count > 0]
        self.problems += listing(f"{place} did not finish {{}}", "file", unfinished)


def _note_failures(event: events.Event, failures: set[str]) -> None:
    """Keep in `failures` all that fails a shard, except its session's verdict."""
    match event:
        case events.TestFinished(result=result) if result.outcome.is_failure:
            failures.add(result.id)
        case events.TestJudged(id=test_id, is_excused=True):
            failures.discard(test_id)
        case events.UnitFinished(error=str(reason)) | events.RunStopping(reason):
            failures.add(reason)
        case events.GateFailed(gate) if gate != events.SESSION_GATE:
            failures.add(gate)


def _joined(known: Grounds | None, more: Grounds) -> Grounds:
    if known is None:
        return more
    used = tuple(dict.fromkeys((*known.used, *more.used)))
    devices = min((count for count in (known.devices, more.devices) if count), default=0)
    return Grounds({**more.values, **known.values}, used, devices)


def disagreements(shards: Sequence[Shard]) -> Iterator[str]:
    first = shards[0]
    for shard in shards:
        ours = _common_facts(first.started)
        theirs = _common_facts(shard.started)
        for name in (name for name in ours if ours[name] != theirs.get(name, ours[name])):
            yield f"the {name} differ: {first} has {ours[name]}, and {shard} has {theirs[name]}"
        if shard.started.is_partial:
            yield f"{shard} ran only some of its tests"
    count = first.started.shard[1]
    for index in range(1, count + 1):
        found = [shard.name for shard in shards if shard.started.shard[0] == index]
        if not found:
            yield f"shard {index} of {count} is missing"
        elif len(found) > 1:
            yield f"shard {index} is there {len(found)} times: {', '.join(found)}"


def _common_facts(run: events.RunStarted) -> dict[str, object]:
    """Return what all shards of a job must agree on."""
    return {
        **({"working trees": run.tree} if run.tree else {}),
        "plans": run.digest,
        "commits": run.recipe.machine.get("commit", "none"),
        "selections": selecting_arguments(run.recipe.pytest_args) or "none",
    }


def listing(headline: str, noun: str, names: Iterable[str]) -> list[str]:
    names = sorted(names)
    if not names:
        return []
    lines = [headline.format(counted(len(names), noun)) + ":", *at_most(names, _MOST_NAMED)]
    return ["\n  ".join(lines)]
