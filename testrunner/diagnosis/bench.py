"""The lab, in real workers."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.diagnosis.trials import (
    Order,
    Stopped,
    Trace,
    Trial,
    Way,
    described,
    fingerprint,
    is_import,
)
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.probes import ProbeReport, run_probes
from testrunner.execution.scheduler import Collection, Policy, Scheduler
from testrunner.execution.workers import Workers
from testrunner.metadata import Isolation
from testrunner.model import Outcome, Result, Unit
from testrunner.protocol import Probe

_FATAL = (Outcome.CRASHED, Outcome.TIMEOUT)
_PASSES = (Outcome.PASSED, Outcome.XFAILED, Outcome.XPASSED)
# Once a test that hangs has been seen to pass, it need not be waited for as long.
_PATIENCE, _LEAST_PATIENCE = 20, 2.0


@dataclass
class Bench:
    """For the victims in one unit. A replay that passes through several serves them all."""

    workers: Workers
    unit: Unit
    interrupts: Interrupts
    emit: events.Consumer
    width: int = 1
    deadline: float = math.inf
    allowance: float = math.inf  # Seconds for a trial without reset, until one has passed.
    files: Sequence[str] = ()  # Those that a probe may import, in order; empty for the unit's own.
    tests: Sequence[str] = ()  # For the classes that a probe may set up.
    waiting: set[str] = field(default_factory=set)  # Victims that are yet to be judged.
    _everything: Order | None = None
    _shared: list[tuple[Way, Order]] = field(default_factory=list)
    _spare: dict[tuple[Way, Order], deque[tuple[Result, Trial]]] = field(
        default_factory=lambda: defaultdict(deque)
    )

    def lab(self, victim: str) -> "VictimLab":
        self.waiting.discard(victim)
        return VictimLab(self, victim)

    def share(self, way: Way, order: Order) -> None:
        """Have a trial of any beginning of this order go on to the last victim in it."""
        if (way, order) not in self._shared:
            self._shared.append((way, order))

    def whole_order(self, victim: str, as_run: Order) -> Order | None:
        """What precedes the victim in its file, unless that has been tried without reset."""
        if self._everything is None:
            found, workers = Collection(), self.workers_for(Way.NO_RESET).for_collecting()
            whole = replace(self.unit, select=(), tests=None)
            Scheduler(workers, Policy(1), self.interrupts, found).run([whole])
            self._everything = tuple(found.tests.get(whole.file, ()))
            self.tests = (*self.tests, *self._everything)
            self.share(Way.NO_RESET, self._everything)
        order = (
            self._everything[: self._everything.index(victim)] if victim in self._everything else ()
        )
        return None if order == as_run and not self.workers.template.reset else order

    def passes_when_repeated(self, victim: str) -> bool:
        if not (reruns := self.unit.launch.reruns):
            return False
        shared = replace(
            self, unit=replace(self.unit, isolation=Isolation.FILE), allowance=math.inf
        )
        probe = Probe(victim, self.workers.limits.test)
        (report,) = shared.reports([(victim,) * (1 + reruns)], Way.NO_RESET, probe)
        for result in report.results[1:]:
            self.emit(events.TestRetried("repeated in its process", replace(result, detail="")))
        return not report.error and any(result.outcome in _PASSES for result in report.results)

    def reachable(self, victim: str, order: Order) -> Order:
        """The order from its last crash on, as that is where a new worker takes over."""
        while True:
            probe = Probe(victim, self.workers.limits.test)
            (report,) = self.reports([(*order, victim)], Way.AS_RUN, probe)
            fatal = [r.id for r in report.results if r.outcome in _FATAL and r.id in order]
            seen = _observed(report, victim)
            if not fatal or seen[0].outcome is not Outcome.NOT_RUN:
                self._spare[Way.AS_RUN, (*order, victim)].append(seen)
                return order
            order = (*filter(is_import, order), *order[order.index(fatal[-1]) + 1 :])

    def results(
        self, orders: Sequence[Order], way: Way, probe: Probe
    ) -> list[tuple[Result, Trial]]:
        """Here each order ends with its victim."""
        spare = self._spare
        found = {i: spare[way, o].popleft() for i, o in enumerate(orders) if spare.get((way, o))}
        missing = {i: self._extended(way, o) for i, o in enumerate(orders) if i not in found}
        reports = self.reports(list(missing.values()), way, probe)
        for (index, order), report in zip(missing.items(), reports, strict=True):
            found[index] = _observed(report, probe.victim)
            for end, step in enumerate(order, 1):
                if (
                    step in self.waiting
                    and (seen := _observed(report, step))[0].outcome is not Outcome.NOT_RUN
                ):
                    spare[way, order[:end]].append(seen)
        return [found[index] for index in range(len(orders))]

    def reports(self, orders: Sequence[Order], way: Way, probe: Probe) -> list[ProbeReport]:
        if not orders:
            return []
        probes = [self._probe(order, probe) for order in orders]
        allowed = self.allowance if way is Way.NO_RESET else math.inf
        deadline = min(self.deadline, time.monotonic() + allowed)
        reports = run_probes(self.workers_for(way), probes, self.interrupts, deadline)
        if reports is not None:
            return reports
        if self.interrupts.count or deadline == self.deadline:
            raise Stopped("it was interrupted" if self.interrupts.count else "the budget is spent")
        self.allowance = 0.0
        return [ProbeReport(error="the tests before it take too long") for _ in orders]

    def workers_for(self, way: Way) -> Workers:
        template = self.workers.template
        if way is Way.NO_RESET:
            template = replace(template, reset=False, pytest_args=_without_k(template.pytest_args))
        elif way is Way.COLD:
            template = replace(template, why_not_fork="this is the cold trial")
        return replace(self.workers, template=template, are_cold=way is Way.COLD)

    def _extended(self, way: Way, order: Order) -> Order:
        for shared_way, shared in self._shared:
            if shared_way is way and len(order) > 1 and shared[: len(order)] == order:
                ends = (end for end, step in enumerate(shared, 1) if step in self.waiting)
                return shared[: max([len(order), *ends])]
        return order

    def _probe(self, order: Order, probe: Probe) -> tuple[Unit, Probe]:
        known = set(self.tests)
        steps = [step for step in order if not is_import(step)]
        tests = [step if step in known else self._stand_in(step) for step in steps]
        needed = {step.partition("::")[0] for step in order}
        imports = tuple(file for file in self.files if file in needed)
        unit = replace(self.unit, select=(), tests=tuple(tests), imports=imports)
        return unit, replace(probe, hollow=tuple(set(tests).difference(steps)))

    def _stand_in(self, step: str) -> str:
        return next((test for test in self.tests if test.startswith(f"{step}::")), step)


class VictimLab:
    def __init__(self, bench: Bench, victim: str) -> None:
        self._bench = bench
        self._victim = victim
        self._longest_pass: float | None = None
        self._failures: set[str | None] = set()

    @property
    def width(self) -> int:
        # A busy machine would be one more reason to time out.
        return 1 if "timeout" in self._failures else self._bench.width

    def run(self, orders: Sequence[Order], way: Way) -> list[Trial]:
        found = self._bench.results([(*o, self._victim) for o in orders], way, self._probe())
        if way is Way.NO_RESET and any(trial.passed for _, trial in found):
            self._bench.allowance = math.inf
        return [self._note(described(o, way), *seen) for o, seen in zip(orders, found, strict=True)]

    def sweep(self, head: Order, cuts: Sequence[int], tail: Order, way: Way) -> list[Trial] | None:
        if self._bench.workers.template.why_not_fork or any(map(is_import, tail)):
            return None
        imports = sum(map(is_import, head))
        checkpoints = tuple(cut - imports for cut in cuts)
        probe = replace(self._probe(), checkpoints=checkpoints, tail=len(tail) + 1)
        (report,) = self._bench.reports([(*head, *tail, self._victim)], way, probe)
        if len(report.checkpoints) < len(cuts):
            return None
        return [
            self._note(f"{described(head[:cut] + tail, way)}, in a fork", result, _trial(result))
            for cut, result in zip(cuts, report.checkpoints, strict=True)
        ]

    def _probe(self) -> Probe:
        timeout = self._bench.workers.limits.test
        if timeout and self._longest_pass is not None and "timeout" in self._failures:
            timeout = min(timeout, max(_LEAST_PATIENCE, _PATIENCE * self._longest_pass))
        return Probe(self._victim, timeout)

    def _note(self, circumstances: str, result: Result, trial: Trial) -> Trial:
        if trial.passed and result.duration:
            self._longest_pass = max(self._longest_pass or 0.0, result.duration)
        # One traceback of each failure is enough.
        detail = "" if trial.failure in self._failures else result.detail
        if circumstances.endswith(Way.COLD.value) and self._bench.workers.cold_variables:
            detail = result.detail
        self._failures.add(trial.failure)
        self._bench.emit(events.TestRetried(circumstances, replace(result, detail=detail)))
        return trial


def deadline_in(seconds: float) -> float:
    """0 is no limit."""
    return time.monotonic() + seconds if seconds else math.inf


def _trial(result: Result) -> Trial:
    failure = fingerprint(result) if result.outcome.is_failure else None
    return Trial(result.outcome in _PASSES, failure, message=result.message)


def _observed(report: ProbeReport, victim: str) -> tuple[Result, Trial]:
    ids = [result.id for result in report.results]
    position = ids.index(victim) if victim in ids else len(ids)
    headline = (report.error or "it was not collected").partition("\n")[0]
    result = (*report.results, Result(victim, Outcome.NOT_RUN, message=headline))[position]
    if result.outcome in _PASSES and headline.endswith("at exit"):
        result = replace(
            result, outcome=Outcome.CRASHED, message=headline, detail=report.error or ""
        )
    traces = tuple(_traces(report, report.results[:position], victim))
    trial = replace(_trial(result), seconds=report.seconds, traces=traces, glimpse=report.glimpse)
    return result, trial


def _traces(report: ProbeReport, before: Sequence[Result], victim: str) -> Iterator[Trace]:
    """In the order in which they were left."""
    wider = [leak for leak in report.leaks if not victim.startswith(f"{leak.scope}::")]
    for result, following in zip(before, [*(r.id for r in before[1:]), victim], strict=False):
        ended = (
            leak
            for leak in wider
            if result.id.startswith(f"{leak.scope}::")
            and not following.startswith(f"{leak.scope}::")
        )
        yield from (Trace(result.id, clue, is_leak=False) for clue in result.clues)
        yield from (
            Trace(x.scope, x.state, True) for x in (*result.leaks, *ended) if not x.restored
        )


def _without_k(args: Sequence[str]) -> tuple[str, ...]:
    return (*args, "-k", "") if any(arg.startswith("-k") for arg in args) else tuple(args)
