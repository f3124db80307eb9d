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
    files: Sequence[str] = ()  # Those that a probe may import, in order; empty for the unit's own.
    imports_all: bool = False  # Of those, in every probe.
    tests: Sequence[str] = ()  # For the classes that a probe may set up.
    waiting: set[str] = field(default_factory=set)  # Victims that are yet to be judged.
    unlike: dict[str, str] = field(default_factory=dict)  # How a pass differed from the failure.
    renamed: set[str] = field(default_factory=set)
    _own_failures: set[str] = field(default_factory=set)  # A tear-down's error is not theirs.
    _may_end_badly: bool = False
    _endings: dict[bool, str] = field(default_factory=dict)
    _together: dict[tuple[Way, Order], dict[str, bool]] = field(default_factory=dict)
    _everything: Order | None = None
    _shared: list[tuple[Way, Order]] = field(default_factory=list)
    _spare: dict[tuple[Way, Order], deque[tuple[Result, Trial]]] = field(
        default_factory=lambda: defaultdict(deque)
    )

    def expect(self, failure: Result) -> None:
        self.waiting.add(failure.id)
        if not failure.torn_down:
            self._own_failures.add(failure.id)

    def lab(self, victim: str) -> "VictimLab":
        self.waiting.discard(victim)
        return VictimLab(self, victim)

    def share(self, way: Way, order: Order) -> None:
        """Have a trial of any beginning of this order go on to the last victim in it."""
        if (way, order) not in self._shared:
            self._shared.append((way, order))

    def whole_order(self, victim: str) -> Order | None:
        """What precedes the victim under pytest. Nothing that the user left out is among it."""
        everything = self._as_under_pytest()
        return everything[: everything.index(victim)] if victim in everything else None

    def passes_whole(self, victim: str) -> bool:
        """Whether it passes as under pytest, and no tear-down of its file fails."""
        report = self._through(self._as_under_pytest(), Way.REFERENCE)
        is_clean = not report.error and not any(result.torn_down for result in report.results)
        if report.results:
            self._compare_conditions(replace(report.results[-1], id=victim), passed=is_clean)
        return is_clean and self._observed(report, victim)[1].passed

    def together(self, order: Order, way: Way) -> dict[str, bool]:
        """Whether each waiting victim passes when all of them run after this order."""
        if (way, order) not in self._together:
            victims = tuple(
                t for t in dict.fromkeys(self.tests) if t in self.waiting.difference(order)
            )
            report = self._through((*order, *victims), way)
            trials = ((victim, self._observed(report, victim)[1]) for victim in victims)
            self._together[way, order] = {v: t.passed for v, t in trials if t.passed or t.failure}
        return self._together[way, order]

    def cured_by(self, states: Sequence[str], order: Order, victim: str) -> list[str]:
        """The fewest of these that `restore_state` has to list for the victim to pass."""

        def cures(listed: list[str]) -> bool:
            rules = self.workers.template
            rules = replace(rules, listed_state=(*rules.listed_state, *listed))
            bench = replace(self, workers=replace(self.workers, template=rules), unlike={})
            return bench._observed(bench._through((*order, victim), Way.AS_RUN), victim)[1].passed

        needed = list(states) if cures(list(states)) else []
        for state in states if len(needed) > 1 else ():
            rest = [other for other in needed if other != state]
            needed = rest if rest and cures(rest) else needed
        return needed

    def trouble_at_the_end(self, as_run: Sequence[str], as_under_pytest: bool) -> str:
        """What fails a session in which every test passes: a hook, a tear-down, or its end."""
        if self._may_end_badly and as_under_pytest not in self._endings:
            order = self._as_under_pytest() if as_under_pytest else tuple(as_run)
            way = Way.REFERENCE if as_under_pytest else Way.AS_RUN
            report = self._through(order, way, passes_all=True)
            errors = [f"the tear-down of {r.torn_down}" for r in report.results if r.torn_down]
            errors += [r.message for r in report.results if r.outcome in _FATAL]
            self._endings[as_under_pytest] = [*errors, report.error or ""][0].partition("\n")[0]
        return self._endings.get(as_under_pytest, "")

    def _as_under_pytest(self) -> Order:
        if self._everything is None:
            found, workers = Collection(), self.workers.for_collecting()
            unit = replace(self.unit, imports=tuple(self.files) * self.imports_all)
            Scheduler(workers, Policy(1), self.interrupts, found).run([unit])
            tests = tuple(found.tests.get(unit.file, ()))
            self.tests = (*self.tests, *tests)
            self._everything = (*(file for file in self.files if file != unit.file), *tests)
            self.share(Way.NO_RESET, tests)
            for way in (Way.NO_RESET, Way.REFERENCE):
                self.share(way, self._everything)
        return self._everything

    def _through(self, order: Order, way: Way, passes_all: bool = False) -> ProbeReport:
        """A probe with no victim of its own."""
        return self.reports([order], way, Probe("", passes_all=passes_all))[0]

    def passes_when_repeated(self, victim: str) -> bool:
        if not (reruns := self.unit.launch.reruns):
            return False
        launch = replace(self.unit.launch, isolates=False)
        shared = replace(self, unit=replace(self.unit, launch=launch))
        probe = Probe(victim, self.workers.limits.test)
        (report,) = shared.reports([(victim,) * (1 + reruns)], Way.NO_RESET, probe)
        for result in report.results[1:]:
            self._compare_conditions(result, result.outcome in _PASSES)
            self.emit(events.TestRetried("repeated in its process", replace(result, detail="")))
        return not report.error and any(result.outcome in _PASSES for result in report.results)

    def reachable(self, victim: str, order: Order) -> Order:
        """The order from its last crash on, as that is where a new worker takes over."""
        while True:
            probe = Probe(victim, self.workers.limits.test)
            (report,) = self.reports([(*order, victim)], Way.AS_RUN, probe)
            fatal = [r.id for r in report.results if r.outcome in _FATAL and r.id in order]
            seen = self._observed(report, victim)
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
            found[index] = self._observed(report, probe.victim)
            for end, step in enumerate(order, 1):
                if (
                    step in self.waiting
                    and (seen := self._observed(report, step))[0].outcome is not Outcome.NOT_RUN
                ):
                    spare[way, order[:end]].append(seen)
        return [found[index] for index in range(len(orders))]

    def reports(self, orders: Sequence[Order], way: Way, probe: Probe) -> list[ProbeReport]:
        if not orders:
            return []
        probes = [self._probe(order, probe) for order in orders]
        reports = run_probes(self.workers_for(way), probes, self.interrupts, self.deadline)
        if reports is None:
            raise Stopped("it was interrupted" if self.interrupts.count else "the budget is spent")
        self._may_end_badly |= any(report.has_end_hooks or report.error for report in reports)
        return reports

    def workers_for(self, way: Way) -> Workers:
        workers = self.workers if way is Way.AS_RUN else self.workers.without_reset()
        if way in (Way.AS_RUN, Way.NO_RESET):
            return workers
        template = replace(workers.template, watches_objects=False)
        if way is Way.UNWATCHED:
            return replace(workers, template=template)
        template = replace(template, why_not_fork="this is the cold trial")
        return replace(workers, template=template, are_cold=True)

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
        needed.add(self.unit.file)
        imports = tuple(file for file in self.files if file in needed or self.imports_all)
        unit = replace(self.unit, tests=tuple(tests), imports=imports)
        return unit, replace(probe, hollow=tuple(set(tests).difference(steps)))

    def taken(self, result: Result) -> tuple[Result, Trial]:
        """As a trial of the victim that it is a result of."""
        if result.torn_down and result.id in self._own_failures:
            self._may_end_badly = True
            result = replace(result, outcome=result.own_outcome or result.outcome)
        failure = fingerprint(result) if result.outcome.is_failure else None
        passed = result.outcome in _PASSES
        self._compare_conditions(result, passed)
        return result, Trial(passed, failure, message=result.message, outcome=result.outcome)

    def _compare_conditions(self, result: Result, passed: bool) -> None:
        if result.is_renamed:
            self.renamed.add(result.id)
        if passed and result.changed_file:
            self.unlike[result.id] = (
                f"it read {result.changed_file}, which has changed since the run began"
            )
        elif passed and result.is_renamed:
            self.unlike[result.id] = "its id, and so its parameters, change with each collection"

    def _observed(self, report: ProbeReport, victim: str) -> tuple[Result, Trial]:
        ids = [result.id for result in report.results]
        position = ids.index(victim) if victim in ids else len(ids)
        headline = (report.error or "no test has its id this time").partition("\n")[0]
        result = (*report.results, Result(victim, Outcome.NOT_RUN, message=headline))[position]
        if result.outcome in _PASSES and "at exit" in headline:
            result = replace(
                result, outcome=Outcome.CRASHED, message=headline, detail=report.error or ""
            )
        result, trial = self.taken(result)
        traces = tuple(_traces(report, report.results[:position], victim))
        return result, replace(trial, seconds=report.seconds, traces=traces, glimpse=report.glimpse)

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
            self._note(
                f"{described(head[:cut] + tail, way)}, in a fork", *self._bench.taken(result)
            )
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
        if circumstances.endswith(Way.REFERENCE.value) and self._bench.workers.cold_variables:
            detail = result.detail
        self._failures.add(trial.failure)
        self._bench.emit(events.TestRetried(circumstances, replace(result, detail=detail)))
        return trial


def deadline_in(seconds: float) -> float:
    """0 is no limit."""
    return time.monotonic() + seconds if seconds else math.inf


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
