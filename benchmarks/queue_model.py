"""A build on a simulated clock. All decisions are made by the runner's own code."""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field

from testrunner.execution.division import Division
from testrunner.execution.idle import WORTH_JOINING
from testrunner.fleet.connection import DEFAULT_LEASE
from testrunner.fleet.link import pause_between_exchanges
from testrunner.fleet.messages import Demand
from testrunner.fleet.shares import shares
from testrunner.model.units import piece_size
from testrunner.protocol.from_worker import Divisible


@dataclass
class MemoryCursor:
    position: int = 0

    def advance(self, pieces=1):
        self.position += pieces
        return self.position - pieces


class Claim:
    def __init__(self, tests):
        """`tests` are their true seconds, of which the policy sees only those that have ended."""
        self.cuts = (*range(0, len(tests), max(1, piece_size(len(tests)))), len(tests))
        self.division = Division(Divisible(MemoryCursor(), self.cuts), tests, is_by_file=False)
        self.importing, self.began = 1, {}

    def seconds_left(self, now):
        if self.importing or not self.began:
            return 0.0
        return self.division.seconds_left(now, now - min(self.began.values()))


@dataclass
class Runner:
    free: int
    claims: list = field(default_factory=list)
    told: tuple = (0, 0, 0)  # What the server has of it: idle slots, backlog and members.


class Build:
    def __init__(self, entries, runners, capacity):
        self._waiting, self._start_up = deque(entries), capacity.startup
        self._runners = [Runner(capacity.workers) for _ in range(runners)]
        self._totals, self._open = (0, 0, 0), len(entries)
        self._agenda, self._numbers = [], itertools.count(1)
        self.now = self.starts = 0

    def run(self):
        """Returns when the last test ends."""
        for index, runner in enumerate(self._runners):
            self._begin(self._polling(runner), index / len(self._runners) / 10)
        while self._open:
            self.now, _, process = heapq.heappop(self._agenda)
            if (seconds := next(process, None)) is not None:
                self._begin(process, seconds)
        return self.now

    def _begin(self, process, seconds=0.0):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), process))

    def _polling(self, runner):
        while True:
            self._exchange(runner)
            pause = pause_between_exchanges(len(self._runners), not self._waiting, DEFAULT_LEASE)
            yield 0.05 if runner.free and self._waiting else pause

    def _exchange(self, runner):
        if runner.free and self._waiting:
            runner.claims.append(claim := Claim(self._waiting.popleft()))
            self._start(runner, claim)
        lefts = ((claim, claim.seconds_left(self.now)) for claim in runner.claims)
        works = {claim: left * claim.division.members for claim, left in lefts if left}
        members = sum(claim.division.members for claim in works)
        told = (runner.free, round(1000 * sum(works.values())), members)
        changes = zip(self._totals, told, runner.told, strict=True)
        self._totals, runner.told = tuple(total + new - old for total, new, old in changes), told
        demand = Demand(max(0, self._totals[0] - len(self._waiting)), *self._totals[1:])
        for claim, work in works.items():
            given = shares(work, claim.division.members, self._start_up, demand)
            is_worth_it = work / claim.division.members > WORTH_JOINING + self._start_up
            if given and is_worth_it and runner.free and not self._waiting:
                claim.division.members += 1
                claim.importing += 1
                self._start(runner, claim)
                continue
            for seconds in given:
                if tests := claim.division.give(seconds / work):
                    self._waiting.append(tests)
                    self._open += 1
                work -= seconds

    def _start(self, runner, claim):
        runner.free, self.starts = runner.free - 1, self.starts + 1
        self._begin(self._working(runner, claim, self.starts))

    def _working(self, runner, claim, number):
        yield self._start_up
        claim.importing -= 1
        division, ours = claim.division, deque()
        while True:
            # As a worker does, it knows the next test and the one after it.
            while len(ours) < 2 and (piece := division.cursor.advance()) < len(claim.cuts) - 1:
                ours += division.take(number, *claim.cuts[piece : piece + 2])
            if not ours:
                break
            claim.began[number] = self.now
            yield ours.popleft()
            division.note_progress(1, self.now)
        claim.began.pop(number, None)
        runner.free, division.members = runner.free + 1, division.members - 1
        if not division.members:
            runner.claims.remove(claim)
            self._open -= 1
        self._exchange(runner)
