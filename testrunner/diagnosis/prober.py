"""Runs the trials of a diagnosis as probes in the pool."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from testrunner import events
from testrunner.diagnosis.budget import SHORT_TRIAL, Deadlines
from testrunner.diagnosis.concurrency import is_self_contained
from testrunner.diagnosis.trials import (
    Mode,
    Order,
    Stopped,
    Trace,
    Trial,
    described,
    is_import,
)
from testrunner.execution.pool import Pool
from testrunner.execution.probes import ProbeReport, run_probes
from testrunner.execution.unit_batch import Collection
from testrunner.execution.work_queue import Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.ids import TestId
from testrunner.model import DREW, EXTRA_IMPORT, TIMED_OUT, Outcome, Result, Unit, Watch
from testrunner.protocol.to_worker import Probe, Proof
from testrunner.support.wording import size

_FATAL = (Outcome.CRASHED, Outcome.TIMEOUT)
_PASSES = (Outcome.PASSED, Outcome.XFAILED, Outcome.XPASSED)
# Once a test that hangs has been seen to pass, it need not be waited for as long.
_PATIENCE, _LEAST_PATIENCE = 20, 2.0
_MOST_SWEEPERS = 4  # They take turns at a sweep's cuts, and each has to make the replay.


@dataclass
class Prober:
    """For the victims in one unit. A replay that passes through several serves them all."""

    pool: Pool
    setup: WorkerSetup
    unit: Unit
    emit: events.Consumer
    width: int = 1
    works_ahead: bool = False  # Its cores have nothing else to do.
    deadline: float = math.inf
    deadline_of_long_trials: float = math.inf
    durations: Mapping[str, float] = field(default_factory=dict)  # Of tests, as far as known.
    files: Sequence[str] = ()  # Those that a probe may import, in order; empty for the unit's own.
    earlier: Order = ()  # Tests of other files that come before the unit's under pytest.
    tests: Sequence[str] = ()  # For the classes that a probe may set up.
    own_tests: Order | None = None  # All of the unit's, in its order, if they are known.
    needs_cold: bool = True  # Or a fork is as good for a trial under pytest's conditions.
    waiting: set[str] = field(default_factory=set)  # Victims that are yet to be judged.
    unlike: dict[str, str] = field(default_factory=dict)  # How a pass differed from the failure.
    has_shared_trials: bool | None = None  # Whether those that are alike get any, once decided.
    has_written: bool = False  # A probe has changed files, which were then put back.
    changed_files: dict[str, str] = field(default_factory=dict)  # That victims have read.
    renamed: set[str] = field(default_factory=set)
    _own_failures: set[str] = field(default_factory=set)  # A tear-down's error is not theirs.
    _too_big: set[str] = field(default_factory=set)  # Those that ran out of memory.
    _seeds: dict[str, str] = field(default_factory=dict)
    _may_end_badly: bool = False
    _endings: dict[bool, str] = field(default_factory=dict)
    _together: dict[tuple[Mode, Order], dict[str, bool]] = field(default_factory=dict)
    _everything: Order | None = None
    _shared: list[tuple[Mode, Order]] = field(default_factory=list)
    _spare: dict[tuple[Mode, Order], deque[tuple[Result, Trial]]] = field(
        default_factory=lambda: defaultdict(deque)
    )

    @cached_property
    def can_overlap(self) -> bool:
        """Whether several of its probes can run at once."""
        unit, top = self.unit, Path(self.setup.template.rootdir)
        if unit.serial or self.setup.template.job.device not in (None, "cpu"):
            return False
        return all(is_self_contained(top / file, top) for file in unit.imports or [unit.file])

    def expect(self, failure: Result) -> None:
        self.waiting.add(failure.id)
        self._seeds[failure.id] = failure.seeds
        if failure.is_out_of_memory:
            self._too_big.add(failure.id)
        if not failure.torn_down:
            self._own_failures.add(failure.id)

    def limit(self, deadlines: Deadlines) -> None:
        self.deadline, self.deadline_of_long_trials = deadlines.of_all, deadlines.of_long_trials

    def seconds_of(self, tests: Iterable[str]) -> float:
        return sum(self.durations.get(test, 0.0) for test in tests)

    def forget_trials(self) -> None:
        self._together.clear()

    def lab(self, victim: str) -> "VictimLab":
        self.waiting.discard(victim)
        return VictimLab(self, victim)

    def share(self, mode: Mode, order: Order) -> None:
        """Have a trial of any beginning of this order go on to the last victim in it."""
        if (mode, order) not in self._shared:
            self._shared.append((mode, order))

    def whole_order(self, victim: str) -> Order | None:
        """What precedes the victim under pytest. Nothing that the user left out is among it."""
        everything = self.as_under_pytest()
        return everything[: everything.index(victim)] if victim in everything else None

    def passes_whole(self, victim: str) -> bool:
        """Whether it passes as under pytest, and no tear-down of its file fails."""
        report = self._through(self.as_under_pytest(), Mode.REFERENCE)
        is_clean = not report.end.error and not any(result.torn_down for result in report.results)
        if report.results:
            self._compare_conditions(replace(report.results[-1], id=victim), passed=is_clean)
        return is_clean and self._observed(report, victim)[1].passed

    def together(self, order: Order, mode: Mode) -> dict[str, bool]:
        """Whether each waiting victim passes when all of them run after this order."""
        if (mode, order) not in self._together:
            victims = tuple(
                t for t in dict.fromkeys(self.tests) if t in self.waiting.difference(order)
            )
            report = self._through((*order, *victims), mode)
            trials = ((victim, self._observed(report, victim)[1]) for victim in victims)
            self._together[mode, order] = {v: t.passed for v, t in trials if t.passed or t.failure}
        return self._together[mode, order]

    def trial_apart(self, order: Order, mode: Mode, probe: Probe) -> Trial:
        """The trial of the order's last test, which serves no other victim and no verdict."""
        apart = replace(self, unlike={})
        (report,) = apart.reports([order], mode, probe)
        return apart._observed(report, probe.victim, order.count(probe.victim) - 1)[1]

    def trouble_at_the_end(self, as_run: Sequence[str], as_under_pytest: bool) -> str:
        """What fails a session in which every test passes: a hook, a tear-down, or its end."""
        if self._may_end_badly and as_under_pytest not in self._endings:
            order = self.as_under_pytest() if as_under_pytest else tuple(as_run)
            mode = Mode.REFERENCE if as_under_pytest else Mode.AS_RUN
            report = self._through(order, mode, passes_all=True)
            errors = [f"the tear-down of {r.torn_down}" for r in report.results if r.torn_down]
            errors += [r.message for r in report.results if r.outcome in _FATAL]
            self._endings[as_under_pytest] = [*errors, report.end.error or ""][0].partition("\n")[0]
        return self._endings.get(as_under_pytest, "")

    def as_under_pytest(self) -> Order:
        if self._everything is None:
            unit = replace(self.unit, imports=self.unit.imports * self.unit.is_joint)
            if (tests := self.own_tests) is None:
                (found := Collection()).fill(self.pool, self.setup, [unit])
                tests = tuple(found.tests.get(unit.file, ()))
                self.tests = (*self.tests, *tests)
            imports = (file for file in self.files if file != unit.file)
            self._everything = (*imports, *self.earlier, *tests)
            self.tests = (*self.tests, *self.earlier)
            self.share(Mode.NO_RESET, tests)
            for mode in (Mode.NO_RESET, Mode.REFERENCE):
                self.share(mode, self._everything)
        return self._everything

    def _through(self, order: Order, mode: Mode, passes_all: bool = False) -> ProbeReport:
        """A probe with no victim of its own."""
        return self.reports([order], mode, Probe("", passes_all=passes_all))[0]

    def passes_when_repeated(self, victim: str) -> bool:
        if not (reruns := self.unit.launch.reruns):
            return False
        launch = replace(self.unit.launch, isolates=False)
        shared = replace(self, unit=replace(self.unit, launch=launch))
        probe = Probe(victim, self.setup.template.timeout)
        (report,) = shared.reports([(victim,) * (1 + reruns)], Mode.NO_RESET, probe)
        for result in report.results[1:]:
            self._compare_conditions(result, result.outcome in _PASSES)
            self.emit(events.TestRetried("repeated in its process", replace(result, detail="")))
        return not report.end.error and any(result.outcome in _PASSES for result in report.results)

    def reachable(self, victim: str, order: Order) -> Order:
        """The order from its last crash on, as that is where a new worker takes over."""
        while True:
            probe = Probe(victim, self.setup.template.timeout)
            (report,) = self._with_one_alone([(*order, victim)], Mode.AS_RUN, probe)
            fatal = [r.id for r in report.results if r.outcome in _FATAL and r.id in order]
            seen = self._observed(report, victim)
            if not fatal or seen[0].outcome is not Outcome.NOT_RUN:
                self._spare[Mode.AS_RUN, (*order, victim)].append(seen)
                return order
            order = (*filter(is_import, order), *order[order.index(fatal[-1]) + 1 :])

    def results(
        self, orders: Sequence[Order], mode: Mode, probe: Probe
    ) -> list[tuple[Result, Trial]]:
        """Here each order ends with its victim."""
        spare = self._spare
        found = {i: spare[mode, o].popleft() for i, o in enumerate(orders) if spare.get((mode, o))}
        missing = {i: self._extended(mode, o) for i, o in enumerate(orders) if i not in found}
        reports = self._with_one_alone(list(missing.values()), mode, probe)
        for (index, order), report in zip(missing.items(), reports, strict=True):
            found[index] = self._observed(
                report, probe.victim, orders[index].count(probe.victim) - 1
            )
            for end, step in enumerate(order, 1):
                if (
                    step in self.waiting
                    and (seen := self._observed(report, step))[0].outcome is not Outcome.NOT_RUN
                ):
                    spare[mode, order[:end]].append(seen)
        return [found[index] for index in range(len(orders))]

    def _with_one_alone(self, orders: list[Order], mode: Mode, probe: Probe) -> list[ProbeReport]:
        """A core that would be idle tries the victim alone, as each stage of a search needs."""
        alone = (probe.victim,)
        has_room = self.works_ahead and 0 < len(orders) < self.width and mode is Mode.AS_RUN
        if not has_room or alone in orders or self._spare[mode, alone]:
            return self.reports(orders, mode, probe)
        *reports, extra = self.reports([*orders, alone], mode, probe)
        self._spare[mode, alone].append(self._observed(extra, probe.victim))
        return reports

    def reports(self, orders: Sequence[Order], mode: Mode, probe: Probe) -> list[ProbeReport]:
        return self.side_by_side([(order, probe) for order in orders], mode)

    def side_by_side(self, tasks: Sequence[tuple[Order, Probe]], mode: Mode) -> list[ProbeReport]:
        """Their probes differ in nothing but their checkpoints."""
        if not tasks:
            return []
        seconds = max(self._seconds_with_forks(*task) for task in tasks)
        ends_at = self.pool.launcher.now() + seconds
        if seconds > SHORT_TRIAL and ends_at > self.deadline_of_long_trials:
            raise Stopped("the budget is spent")
        probes, proof = [self._probe(*task) for task in tasks], tasks[0][1].proof
        setup = self._setup_for(mode)
        if setup.template.separation.watch and any(len(order) > 1 for order, _ in tasks):
            # What the earlier tests change says where to look for a culprit.
            setup = setup.assigning(watch=Watch.OBJECTS, reports_objects=True)
        watches_imports = bool(proof and proof.imports)
        if watches_imports:
            setup = replace(setup, reuses_files=False)
        if (sessions := setup.sessions_of(self.unit)) and (watches_imports or setup.is_cold):
            if len(tasks) > 1:  # Two sessions must not be live at once.
                return [self.side_by_side([task], mode)[0] for task in tasks]
            own = sessions.for_one_trial(setup.imports_of(probes[0].unit))
            setup = setup.assigning(
                session=own.startup.session, pytest_args=own.startup.pytest_args
            )
            setup = replace(setup, sessions=None)
        reports = run_probes(self.pool, setup, probes, self.deadline)
        if reports is None:
            interrupts = self.pool.interrupts
            if interrupts.deadline.has_cut:
                raise Stopped(interrupts.deadline.reason)
            raise Stopped("it was interrupted" if interrupts.count else "the budget is spent")
        self.has_written |= reports[0].has_written
        if reports[0].has_written and len(reports) > 1:
            self.width = 1  # They may have met at those files.
            return [self.side_by_side([task], mode)[0] for task in tasks]
        for report in reports:
            # The hooks of a session that all files share have their say when the run ends.
            has_end_hooks = report.ended and report.ended.has_end_hooks and not sessions
            self._may_end_badly |= bool(has_end_hooks or report.end.error)
        return reports

    def _seconds_with_forks(self, order: Order, probe: Probe) -> float:
        if not probe.checkpoints:
            return self.seconds_of(order)
        head, tail = order[: -probe.tail], order[-probe.tail :]
        return self.seconds_of(head) + len(probe.checkpoints) * self.seconds_of(tail)

    def _setup_for(self, mode: Mode) -> WorkerSetup:
        setup = self.setup if mode is Mode.AS_RUN else self.setup.without_reset()
        if mode in (Mode.UNWATCHED, Mode.REFERENCE):
            setup = setup.assigning(watch=Watch.NOTHING)
        if mode is Mode.REFERENCE and self.needs_cold:
            setup = replace(setup.assigning(why_not_fork="this is the cold trial"), is_cold=True)
        return setup

    def _extended(self, mode: Mode, order: Order) -> Order:
        for shared_mode, shared in self._shared:
            if shared_mode is mode and len(order) > 1 and shared[: len(order)] == order:
                ends = (end for end, step in enumerate(shared, 1) if step in self.waiting)
                return shared[: max([len(order), *ends])]
        return order

    def _probe(self, order: Order, probe: Probe) -> Work:
        known = set(self.tests)
        steps = [step for step in order if not is_import(step)]
        tests = [step if step in known else self._stand_in(step) for step in steps]
        needed = {TestId.parse(step).file for step in order}
        needed.add(self.unit.file)
        imports = tuple(file for file in self.files if file in needed)
        unit = replace(self.unit, tests=tuple(tests), imports=imports or self.unit.imports)
        return Work(unit, probe=replace(probe, set_up_only=tuple(set(tests).difference(steps))))

    def taken(self, result: Result) -> tuple[Result, Trial]:
        """As a trial of the victim that it is a result of."""
        if result.torn_down and result.id in self._own_failures:
            self._may_end_badly = True
            result = replace(result, outcome=result.own_outcome or result.outcome)
        failure = result.signature if result.outcome.is_failure else None
        passed = result.outcome in _PASSES
        self._compare_conditions(result, passed)
        trial = Trial(passed, failure, message=result.message, outcome=result.outcome)
        return result, replace(trial, has_drawn=DREW in result.clues)

    def _compare_conditions(self, result: Result, passed: bool) -> None:
        if result.is_renamed:
            self.renamed.add(result.id)
        if result.changed_file:
            self.changed_files[result.id] = result.changed_file
        if passed and result.changed_file:
            self.unlike[result.id] = (
                f"it read {result.changed_file}, which has changed since the run began"
            )
        elif passed and result.seeds != self._seeds.get(result.id, result.seeds):
            self.unlike[result.id] = f"a plugin drew other seeds for that process: {result.seeds}"
        elif passed and result.is_renamed:
            self.unlike[result.id] = "its id, and so its parameters, change with each collection"

    def _observed(self, report: ProbeReport, victim: str, earlier: int = 0) -> tuple[Result, Trial]:
        """The victim may be among the steps before it, `earlier` times."""
        places = (index for index, result in enumerate(report.results) if result.id == victim)
        position = next(islice(places, earlier, None), len(report.results))
        headline = (report.end.error or "no test has its id this time").partition("\n")[0]
        result = (*report.results, Result(victim, Outcome.NOT_RUN, message=headline))[position]
        end, limit = report.end, self.pool.monitor.memory_limit or math.inf
        if result.outcome in _PASSES and end.ending and end.ending.is_at_exit:
            crash = Result(victim, Outcome.CRASHED, result.duration, headline, end.error or "")
            result = replace(crash, ending=end.ending)
        elif result.outcome in _PASSES and victim in self._too_big and end.peak_memory > limit:
            # Memory is only sampled, so a short peak can slip through.
            self.unlike[victim] = f"it took {size(end.peak_memory)}, which is over memory_limit"
        result, trial = self.taken(result)
        traces = tuple(_traces(report, report.results[:position], victim))
        trial = replace(trial, seconds=report.end.duration, traces=traces)
        return result, replace(trial, **vars(report.witnessed))

    def _stand_in(self, step: str) -> str:
        return next((test for test in self.tests if test.startswith(f"{step}::")), step)


class VictimLab:
    def __init__(self, prober: Prober, victim: str) -> None:
        self._prober = prober
        self._victim = victim
        self._longest_pass: float | None = None
        self._failures: set[str | None] = set()
        self.seconds = 0.0  # That the victim has taken at most.

    @property
    def width(self) -> int:
        # A busy machine would be one more reason to time out.
        return 1 if TIMED_OUT in self._failures else self._prober.width

    def run(self, orders: Sequence[Order], mode: Mode) -> list[Trial]:
        found = self._prober.results([(*o, self._victim) for o in orders], mode, self._probe())
        return [self._note(o, mode, *seen) for o, seen in zip(orders, found, strict=True)]

    def sweep(
        self, head: Order, cuts: Sequence[int], tail: Order, mode: Mode
    ) -> list[Trial] | None:
        if self._prober.setup.template.separation.why_not_fork or any(map(is_import, tail)):
            return None
        workers = min(self.width, len(cuts), _MOST_SWEEPERS) if self._prober.works_ahead else 1
        tasks = [self._sweep(head, cuts[first::workers], tail) for first in range(workers)]
        reports = self._prober.side_by_side(tasks, mode)
        if sum(len(report.checkpoints) for report in reports) < len(cuts):
            return None
        results = [reports[n % workers].checkpoints[n // workers] for n in range(len(cuts))]
        return [
            self._note(head[:cut] + tail, mode, *self._prober.taken(result), is_fork=True)
            for cut, result in zip(cuts, results, strict=True)
        ]

    def _sweep(self, head: Order, cuts: Sequence[int], tail: Order) -> tuple[Order, Probe]:
        imports = sum(map(is_import, head))
        checkpoints = tuple(cut - imports for cut in cuts)
        probe = replace(self._probe(), checkpoints=checkpoints, tail=len(tail) + 1)
        return (*head[: max(cuts)], *tail, self._victim), probe

    def witness(self, culprits: Order, mode: Mode, proof: Proof) -> Trial:
        probe = replace(self._probe(), proof=proof)
        return self._prober.trial_apart((*culprits, self._victim), mode, probe)

    def _probe(self) -> Probe:
        timeout = self._prober.setup.template.timeout
        if timeout and self._longest_pass is not None and TIMED_OUT in self._failures:
            timeout = min(timeout, max(_LEAST_PATIENCE, _PATIENCE * self._longest_pass))
        return Probe(self._victim, timeout)

    def _note(
        self, order: Order, mode: Mode, result: Result, trial: Trial, is_fork: bool = False
    ) -> Trial:
        if trial.passed and mode is Mode.REFERENCE:
            # What its import has drawn may be the cause, and all its forks have the same.
            self._prober.setup = replace(self._prober.setup, reuses_files=False)
        self.seconds = max(self.seconds, result.duration)
        if trial.passed and result.duration:
            self._longest_pass = max(self._longest_pass or 0.0, result.duration)
        # One traceback of each failure is enough.
        detail = "" if trial.failure in self._failures else result.detail
        if mode is Mode.REFERENCE and self._prober.setup.cold_variables:
            detail = result.detail
        self._failures.add(trial.failure)
        circumstances = described(order, mode) + ", in a fork" * is_fork
        self._prober.emit(
            events.TestRetried(circumstances, replace(result, detail=detail), is_fork)
        )
        return trial


def deadline_in(pool: Pool, seconds: float) -> float:
    """0 is no limit."""
    return pool.launcher.now() + seconds if seconds else math.inf


def _traces(report: ProbeReport, before: Sequence[Result], victim: str) -> Iterator[Trace]:
    """In the order in which they were left."""
    wider = [leak for leak in report.end.leaks if not victim.startswith(f"{leak.scope}::")]
    for result, following in zip(before, [*(r.id for r in before[1:]), victim], strict=False):
        ended = (
            leak
            for leak in wider
            if result.id.startswith(f"{leak.scope}::")
            and not following.startswith(f"{leak.scope}::")
        )
        yield from (Trace(result.id, clue, is_leak=False) for clue in result.clues)
        for category in result.warnings:
            yield Trace(
                result.id, f"a {category} that may be given only once", False, is_warning=True
            )
        for leak in (each for each in (*result.leaks, *ended) if not each.restored):
            yield Trace(leak.scope, leak.state, True, is_import=leak.kind == EXTRA_IMPORT)
