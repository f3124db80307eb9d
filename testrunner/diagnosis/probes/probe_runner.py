"""Turns orders of tests into probes, and runs those in the pool before a deadline."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from testrunner import events
from testrunner.diagnosis.budget import SHORT_TRIAL, Deadlines
from testrunner.diagnosis.trials import Mode, Order, Stopped, is_import
from testrunner.execution.pool import Pool
from testrunner.execution.probes import ProbeReport, run_probes
from testrunner.execution.work_queue import Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.ids import TestId
from testrunner.model.units import Unit, Watch
from testrunner.protocol.to_worker import Probe


@dataclass
class ProbeRunner:
    """Runs the probes of one unit. It makes nothing of their tests' results."""

    pool: Pool
    setup: WorkerSetup
    unit: Unit
    emit: events.Consumer
    width: int = 1  # How many probes may run at once.
    works_ahead: bool = False  # Idle cores may run probes that have not been asked for yet.
    deadline: float = math.inf
    deadline_of_long_trials: float = math.inf
    durations: Mapping[str, float] = field(default_factory=dict)  # Seconds by test, where known.
    files: Sequence[str] = ()  # The files that a probe may import, in order; empty for the unit's.
    tests: Sequence[str] = ()  # The known tests. One of them stands in for its class's set-up.
    needs_cold: bool = True  # If false, a fork will do for a trial under pytest's conditions.
    has_written: bool = False  # A probe has changed files, which were then put back.
    may_end_badly: bool = False  # A probe has ended with an error, or has hooks that could fail it.

    def limit(self, deadlines: Deadlines) -> None:
        self.deadline = deadlines.of_all
        self.deadline_of_long_trials = deadlines.of_long_trials

    def seconds_of(self, tests: Iterable[str]) -> float:
        return sum(self.durations.get(test, 0.0) for test in tests)

    def run_without_victim(self, order: Order, mode: Mode, passes_all: bool = False) -> ProbeReport:
        return self.reports([order], mode, Probe("", passes_all=passes_all))[0]

    def reports(self, orders: Sequence[Order], mode: Mode, probe: Probe) -> list[ProbeReport]:
        return self.side_by_side([(order, probe) for order in orders], mode)

    def side_by_side(self, tasks: Sequence[tuple[Order, Probe]], mode: Mode) -> list[ProbeReport]:
        """Run the orders at once, if possible. Their probes may differ only in checkpoints."""
        if not tasks:
            return []
        seconds = max(self._seconds_with_forks(*task) for task in tasks)
        ends_at = self.pool.launcher.now() + seconds
        if seconds > SHORT_TRIAL and ends_at > self.deadline_of_long_trials:
            raise Stopped("the budget is spent")
        probes = [self._work_for(*task) for task in tasks]
        setup = self._setup_for(mode)
        if setup.template.separation.watch and any(len(order) > 1 for order, _ in tasks):
            # What the earlier tests change says where to look for a culprit.
            setup = setup.assigning(watch=Watch.OBJECTS, reports_objects=True)
        proof = tasks[0][1].proof
        watches_imports = bool(proof and proof.imports)
        if watches_imports:
            setup = replace(setup, reuses_files=False)
        sessions = setup.sessions_of(self.unit)
        if sessions and (watches_imports or setup.is_cold):
            if len(tasks) > 1:  # Two sessions must not be live at once.
                return self._one_by_one(tasks, mode)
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
        if reports[0].has_written:
            self.has_written = True
            if len(reports) > 1:
                self.width = 1  # The probes may have collided on those files.
                return self._one_by_one(tasks, mode)
        for report in reports:
            # The hooks of a session that all files share are called when the run ends.
            has_end_hooks = report.ended and report.ended.has_end_hooks and not sessions
            if has_end_hooks or report.end.error:
                self.may_end_badly = True
        return reports

    def _one_by_one(self, tasks: Sequence[tuple[Order, Probe]], mode: Mode) -> list[ProbeReport]:
        return [self.side_by_side([task], mode)[0] for task in tasks]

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

    def _work_for(self, order: Order, probe: Probe) -> Work:
        known = set(self.tests)
        steps = [step for step in order if not is_import(step)]
        tests = [step if step in known else self._stand_in(step) for step in steps]
        needed = {TestId.parse(step).file for step in order}
        needed.add(self.unit.file)
        imports = tuple(file for file in self.files if file in needed)
        unit = replace(self.unit, tests=tuple(tests), imports=imports or self.unit.imports)
        return Work(unit, probe=replace(probe, set_up_only=tuple(set(tests).difference(steps))))

    def _stand_in(self, step: str) -> str:
        """The first test of the class that the step names. It is set up, but not called."""
        return next((test for test in self.tests if test.startswith(f"{step}::")), step)
