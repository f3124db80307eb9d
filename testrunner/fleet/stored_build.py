"""A build as the server has it, read for a merge: each runner is a shard of what it committed."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from testrunner import events
from testrunner.fleet.claim import entry_of
from testrunner.fleet.connection import DEFAULT_LEASE, Server, UnknownBuildError
from testrunner.fleet.messages import (
    MOST_DEATHS,
    WIDEST,
    Books,
    Entry,
    Header,
    Logged,
    Mark,
    Member,
    Page,
    Status,
    escaped,
    unpack,
    unpacked,
)
from testrunner.model.results import ExitCode, Result
from testrunner.model.results import Status as RunStatus
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.planning.plan import plan_from
from testrunner.reporting.event_log import event_of
from testrunner.reporting.merging import Shard, listing
from testrunner.support.codec import from_json
from testrunner.support.wording import counted, duration

_PAGE = 20
_EVERY, _PROGRESS_EVERY = 0.2, 5.0
_LEAST_WAIT = 10.0  # Seconds that a runner which is just starting gets to appear.


def wait_for_the_end(server: Server, lease: float | None, say: Callable[[str], None]) -> Status:
    """Wait until the build ends, or until work is left and no runner is heard for a lease."""
    began = time.monotonic()
    said = ""
    said_at = -_PROGRESS_EVERY
    while True:
        waited = time.monotonic() - began
        try:
            status = server.call(Status, "status")
        except UnknownBuildError as error:
            if waited >= max(_LEAST_WAIT, lease or DEFAULT_LEASE):
                raise UnknownBuildError(
                    f"{error} after {duration(waited)}: no runner has started it, or it has expired"
                ) from None
            text = f"no runner has started build {server.build} yet"
        else:
            server.join_epoch(status.epoch, status.lease / 1000)
            is_silent = status.silence >= (1000 * lease if lease else status.lease)
            is_over = status.has_ended or (is_silent and waited >= _LEAST_WAIT)
            if is_over and not status.runners:
                return status
            text = (
                f"{status.entries - status.open} of {counted(status.entries, 'unit')} done, "
                f"{counted(status.tests, 'test')}, {counted(status.failed, 'failure')}; "
                f"{counted(status.runners, 'runner')} alive"
            )
        if text != said and waited >= said_at + _PROGRESS_EVERY:
            say(text)
            said = text
            said_at = waited
        time.sleep(_EVERY)


class Record:
    def __init__(self, server: Server, status: Status) -> None:
        self._server = server
        with server.reading("its plan"):
            self.header = unpack(Header, status.header)
            (self.units,) = plan_from(json.loads(self.header.plan), "the build's plan").shards
        self._books = books = server.call(Books, "books")
        self.seconds = books.seconds
        self._log = defaultdict[int, list[Logged]](list)  # By runner.
        for first in range(1, books.logged + 1, _PAGE):
            last = min(first + _PAGE - 1, books.logged)
            for logged in server.call(Page, "page", first=first, last=last).logged:
                self._log[logged.runner].append(logged)
        with server.reading("its entries"):
            self._entries = [entry_of(*pair) for pair in books.entries.items()]
            planned = {entry.unit for entry in self._entries if entry.tests is None}
            if len(self._entries) != books.posted or planned != set(range(len(self.units))):
                raise ValueError("some are missing")
            self._marks = {name: Mark(int(mark)) for name, mark in books.marks.items()}
            self._committed_leases = {0, *map(int, books.done.values())}
            self._lost_failures: dict[str, tuple[Result, str]] = {}
            members = (from_json(Member, text) for text in books.members.values())
            self.shards = list(self._shards(sorted(members, key=lambda member: member.number)))
            self._unfinished_failures = list(self._find_lost_failures())
            self.problems = list(self._problems())
            self.notes = list(self._notes())

    @property
    def failures(self) -> list[str]:
        return sorted(self._marks)

    @property
    def expected(self) -> Iterator[str]:
        """The tests that runners have given away."""
        done = (entry for entry in self._entries if entry.name in self._books.done)
        return (test for entry in done for test in entry.tests or ())

    def coverage(self) -> Iterator[bytes]:
        with self._server.reading("its coverage"):
            for log in self._log.values():
                yield from (unpacked(logged.coverage) for logged in log if logged.coverage)

    def _shards(self, members: list[Member]) -> Iterator[Shard]:
        self._lost_runners = []
        for member in members:
            log = self._log[member.number]
            if not log:
                continue  # The runner was lost before its first report.
            started = next(self._events(log[0]))
            if not isinstance(started, events.RunStarted):
                raise ValueError(f"runner {member.number} has no start")
            if not member.has_left:
                self._lost_runners.append(started.runner)
            started = replace(started, shard=(member.number, len(members)))
            yield Shard(started.runner, started, self._committed(member))

    def _events(self, logged: Logged) -> Iterator[events.Event]:
        place = f"build {self._server.build}, runner {logged.runner}"
        lines = unpacked(logged.events).splitlines() if logged.events else ()
        return filter(None, (event_of(line, place) for line in lines))

    def _find_lost_failures(self) -> Iterator[str]:
        """Note the failures under lost leases. Yields those whose units never ran again."""
        for shard in self.shards:
            for logged in self._log[shard.started.shard[0]]:
                if logged.lease in self._committed_leases:
                    continue
                for event in self._events(logged):
                    if isinstance(event, events.TestFinished) and self._is_marked(event.result):
                        self._lost_failures.setdefault(event.result.id, (event.result, shard.name))
                        if logged.name not in self._books.done:
                            yield f"{event.result.id} - {event.result.message}"

    def _is_marked(self, result: Result) -> bool:
        return result.outcome.is_failure and escaped(result.id) in self._marks

    def _committed(self, member: Member) -> Iterator[events.Event]:
        failures = set[object]()
        has_tests = not self.header.needs_tests
        for logged in (x for x in self._log[member.number] if x.lease in self._committed_leases):
            for event in (
                e for each in self._events(logged) for e in self._with_lost_failure(each)
            ):
                match event:
                    case events.TestFinished(result=result):
                        has_tests = True
                        if result.outcome.is_failure:
                            failures.add(result.id)
                    case events.TestJudged(id=test_id, is_excused=True):
                        failures.discard(test_id)
                    case events.UnitFinished(error=str()) | events.GateFailed():
                        failures.add(None)
                yield event
        if failures:
            code = ExitCode.FAILED
        elif has_tests:
            code = ExitCode.PASSED
        else:
            code = ExitCode.NOTHING_SELECTED
        yield events.RunFinished(RunStatus.of(code), code, (member.heard - member.joined) / 1000)

    def _with_lost_failure(self, event: events.Event) -> Iterator[events.Event]:
        """Replace a later outcome by the test's failure under a lost lease.

        Another machine's pass is no retry under the same conditions.
        """
        if (
            not isinstance(event, events.TestFinished)
            or event.result.outcome.is_failure
            or event.result.id not in self._lost_failures
        ):
            yield event
            return
        failure, runner = self._lost_failures[event.result.id]
        note = (
            f"it failed on {runner}, which then lost or gave up that work; "
            f"run again, its outcome was {event.result.outcome.value}"
        )
        yield replace(event, result=failure)
        diagnosis = Diagnosis(Verdict.INCONCLUSIVE, note=note)
        yield events.TestJudged(event.unit, failure.id, diagnosis, is_excused=False)

    def _problems(self) -> Iterator[str]:
        books = self._books
        by_cause = defaultdict[str, list[str]](list)
        for entry in self._entries:
            needs = books.widest if entry.devices == WIDEST else entry.devices
            if entry.name in books.done or needs > books.widest:
                continue
            deaths = int(books.deaths.get(entry.name, 0))
            if entry.name in books.holders:
                deaths += 1
            if deaths >= MOST_DEATHS:
                cause = "two runners were lost while they ran {}"
            elif books.stop:
                cause = "the build stopped before {}"
            elif needs > 1:
                cause = f"{{}} found no taker: no runner with {needs} devices is alive"
            else:
                cause = "{} found no taker: no runner is alive"
            by_cause[cause].append(self._describe(entry))
        if books.reused:
            yield f"its id has been used again, for a runner that was refused since {books.reused}"
        if books.stop:
            yield f"the build was stopped: {books.stop}"
        for cause, names in by_cause.items():
            yield from listing(cause, "unit", names)
        yield from listing("{} failed in unfinished units", "test", {*self._unfinished_failures})
        for runner in (name for name, mark in self._marks.items() if mark is Mark.UNCONCLUDED):
            yield f"{runner} was lost before the hooks at its session's end had judged its tests"

    def _notes(self) -> Iterator[str]:
        for runner in self._lost_runners:
            yield f"{runner} was lost; only what it had committed counts"
        beyond = [e for e in self._entries if e.devices > self._books.widest]
        if count := sum(len(entry.tests or ()) for entry in beyond):
            least = min(entry.devices for entry in beyond)
            yield f"{counted(count, 'test')} left out: no runner had {least} devices"

    def _describe(self, entry: Entry) -> str:
        unit = self.units[entry.unit]
        detail = counted(len(entry.tests), "test") if entry.tests else str(unit.part)
        return f"{unit.file} ({detail})" if detail else unit.file
