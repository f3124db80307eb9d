"""A world for the pool in which no process starts and no time passes: a clock, and scripts."""

import itertools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner import events
from testrunner.execution.limits import Limits
from testrunner.execution.monitor import Monitor
from testrunner.execution.pool import Pool
from testrunner.execution.processes.interrupts import Interrupts
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.results import Outcome, Result
from testrunner.model.units import Unit
from testrunner.protocol import from_worker, places, to_worker
from testrunner.selection import Job
from testrunner.support.codec import from_json, to_line

TICK = 0.25
MIB = 2**20


@dataclass
class Act:
    """What a test does. In its place, a function of the ids that ran before it may return one."""

    outcome: Outcome = Outcome.PASSED
    seconds: float = 1.0
    memory: int = 0


PASSES, FAILS, CRASHES = Act(), Act(Outcome.FAILED), Act(Outcome.CRASHED)
HANDS_ON = Act()
HANGS = Act(seconds=10_000)


@dataclass
class Life:
    assignment: to_worker.Assignment
    born: float
    died: float | None = None
    wakes: float = 0.0
    memory: int = 0
    ran: list = field(default_factory=list)


class World:
    """Stands in for the launcher. `files` has the acts of each file's tests, by name."""

    forks = False
    why_not_fork = "nothing here is real"

    def __init__(self, directory, files, slots=2, timeout=0, memory_limit=None, leases=None):
        self.limits = Limits(timeout, None, 1.0)
        self.notes, self.events, self.lives = [], [], []
        self.notify, self.explain = self.notes.append, bool
        self.on_tick = lambda: None
        self.pool = Pool(self, slots, Interrupts(), Monitor(memory_limit), leases)
        template = to_worker.Assignment(to_worker.Task.RUN, Unit(""), str(directory), Job(), 0)
        self.setup = WorkerSetup(directory, None, template).assigning(
            timeout=timeout or None, why_not_fork=self.why_not_fork
        )
        self.units = [Unit(name, serial=name.startswith("serial")) for name in files]
        self._files = files
        self._time = 100.0
        self._pids = itertools.count(1)
        self._scripts = {}

    def dividing(self):
        self.setup = replace(self.setup, divides=True)
        self.units = [replace(unit, may_divide=True) for unit in self.units]
        return self

    def run(self, *consumers, **policy):
        emit = events.broadcast(self.events.append, *consumers)
        policy = Policy(self.pool.slots, **policy)
        batch = UnitBatch(self.pool, self.setup, self.units, policy, emit)
        batch.run()
        assert not self._scripts, "a worker was left running"
        return batch

    @property
    def outcomes(self):
        results = [e.result for e in self.events if isinstance(e, events.TestFinished)]
        outcomes = {result.id.partition("::")[2]: result.outcome.value for result in results}
        assert len(outcomes) == len(results), "a test has more than one outcome"
        return outcomes

    def beside(self, life):
        return [x for x in self.lives if x is not life and x.born < life.died > life.born < x.died]

    def most_at_once(self):
        return max(sum(x.born <= y.born < x.died for x in self.lives) for y in self.lives)

    def measure(self, usage, pid):
        usage.memory = self.lives[pid - 1].memory
        usage.peak = max(usage.peak, usage.memory)

    def now(self):
        return self._time

    def warm(self, variables, layers, workers):
        pass

    def release(self, file):
        pass

    def start(self, process):
        with open(places.Workplace(process.workplace).assignment, "rb") as file:
            life = Life(from_json(to_worker.Assignment, file.read()), self._time)
        process.pid = next(self._pids)
        self.lives.append(life)
        self._scripts[process.pid] = (process, life, self._script(life))

    def wait(self, at_most):
        self.pass_time(TICK)

    def pass_time(self, seconds):
        """With more than a tick, the controller is held up while the workers go on."""
        for _ in range(round(seconds / TICK)):
            self._time += TICK
            for process, life, script in list(self._scripts.values()):
                self._advance(process, life, script)
        self.on_tick()

    def signal(self, process, number):
        pass

    def end(self, process, exit_code=-15):
        if process.pid in self._scripts:
            self._scripts.pop(process.pid)[1].died, process.exit_code = self._time, exit_code

    def kill(self, process):
        self.end(process, -9)

    def _advance(self, process, life, script):
        while life.wakes <= self._time:
            try:
                step = next(script)
            except StopIteration as stop:
                return self.end(process, stop.value)
            if isinstance(step, int | float):
                life.wakes = self._time + step
            else:
                with open(life.assignment.workplace.channel, "ab") as channel:
                    channel.write(to_line(step))

    def _piece_by_piece(self, rules, tests):
        """Each test is a piece. The messages about that come between them."""
        if not rules.placement.cursor:
            yield from tests
            return
        if not rules.is_joining:
            yield from_worker.Divisible(
                replace(rules.placement.cursor, digest=1), (*range(len(tests) + 1),)
            )
        born, path = self._time, Path(rules.placement.cursor.path)
        while (number := path.stat().st_size if path.exists() else 0) < len(tests):
            if self._time - born > rules.placement.cursor.longest:
                yield from_worker.Retired()
                return
            path.write_bytes(b"." * (number + 1))
            yield from (from_worker.PieceTaken(number, number + 1), tests[number])
            if self._files[rules.unit.file][tests[number].partition("::")[2]] is HANDS_ON:
                yield from_worker.StateLeftForLaterTests(tests[number])

    def _script(self, life):
        rules, failures, peak = life.assignment, 0, 0
        acts = {f"{rules.unit.file}::{n}": a for n, a in self._files[rules.unit.file].items()}
        tests = tuple(acts) if rules.unit.tests is None else rules.unit.tests
        if not rules.is_joining:
            yield from_worker.Collected(tests)
        yield events.UnitSelected(0, {}, ())
        for test in self._piece_by_piece(rules, tests) if rules.task.runs_tests else ():
            if not isinstance(test, str):
                yield test
                continue
            if life.ran and os.path.exists(rules.workplace.stop_request):
                yield from_worker.Ended(2)
                return 0
            act = acts[test](life.ran) if callable(acts[test]) else acts[test]
            life.memory, peak = act.memory, max(peak, act.memory)
            yield from_worker.Started(test, 0)
            yield act.seconds
            if act.outcome is Outcome.CRASHED:
                return -11
            life.memory, life.ran = 0, [*life.ran, test]
            yield from_worker.Finished(Result(test, act.outcome, act.seconds, act.outcome.value))
            failures += act.outcome.is_failure
            if 0 < rules.max_failures <= failures:
                yield from_worker.Restart(None)
                yield from_worker.Ended(2)
                return 0
        yield from_worker.Ended(int(bool(failures)), peak_memory=peak)
        return 0
