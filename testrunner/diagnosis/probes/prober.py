"""The questions that a diagnosis asks about one unit, each answered by running probes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from testrunner import events
from testrunner.diagnosis.probes.probe_runner import ProbeRunner
from testrunner.diagnosis.probes.shared_trials import SharedTrials
from testrunner.diagnosis.probes.trial_reader import PASSES, TrialReader
from testrunner.diagnosis.probes.victim_lab import VictimLab
from testrunner.diagnosis.trials import Mode, Order, is_import
from testrunner.execution.pool import Pool
from testrunner.execution.unit_batch import Collection
from testrunner.model.results import Outcome, Result
from testrunner.protocol.to_worker import Probe

_FATAL = (Outcome.CRASHED, Outcome.TIMEOUT)


@dataclass
class Prober(ProbeRunner):
    """Serves all victims in one unit. A copy has its own `reader` and `shared`, which are empty."""

    earlier: Order = ()  # Tests of other files that come before the unit's under pytest.
    own_tests: Order | None = None  # All of the unit's tests, in its order, if they are known.
    has_shared_trials: bool | None = None  # Whether like failures get any trials, once decided.
    _pytests_order: Order | None = None
    _troubles: dict[bool, str] = field(default_factory=dict)  # The key is `as_under_pytest`.

    @cached_property
    def reader(self) -> TrialReader:
        return TrialReader(self.pool)

    @cached_property
    def shared(self) -> SharedTrials:
        return SharedTrials(self, self.reader)

    def expect(self, failure: Result) -> None:
        """Add a victim that is going to be judged."""
        self.shared.waiting.add(failure.id)
        self.reader.expect(failure)

    def lab(self, victim: str) -> VictimLab:
        self.shared.waiting.discard(victim)
        return VictimLab(self, self.reader, self.shared, victim)

    def as_under_pytest(self) -> Order:
        """The imports and the tests that pytest would run, up to the end of this unit."""
        if self._pytests_order is None:
            tests = self.own_tests
            if tests is None:
                tests = self._collect()
                self.tests = (*self.tests, *tests)
            imports = (file for file in self.files if file != self.unit.file)
            self._pytests_order = (*imports, *self.earlier, *tests)
            self.tests = (*self.tests, *self.earlier)
            self.shared.share(Mode.NO_RESET, tests)
            for mode in (Mode.NO_RESET, Mode.REFERENCE):
                self.shared.share(mode, self._pytests_order)
        return self._pytests_order

    def _collect(self) -> Order:
        unit = replace(self.unit, imports=self.unit.imports if self.unit.is_joint else ())
        collection = Collection()
        collection.fill(self.pool, self.setup, [unit])
        return tuple(collection.tests.get(unit.file, ()))

    def whole_order(self, victim: str) -> Order | None:
        """What precedes the victim under pytest. Nothing that the user left out is among it."""
        everything = self.as_under_pytest()
        return everything[: everything.index(victim)] if victim in everything else None

    def passes_whole(self, victim: str) -> bool:
        """Whether the victim passes as under pytest, and no tear-down of its file fails."""
        report = self.run_without_victim(self.as_under_pytest(), Mode.REFERENCE)
        is_clean = not report.end.error and not any(result.torn_down for result in report.results)
        if report.results:
            self.reader.compare_conditions(replace(report.results[-1], id=victim), passed=is_clean)
        if not is_clean:
            return False
        _, trial = self.reader.read_report(report, victim)
        return trial.passed

    def trouble_at_the_end(self, as_run: Sequence[str], as_under_pytest: bool) -> str:
        """What fails a session in which every test passes: a hook, a tear-down, or its end."""
        may_end_badly = self.may_end_badly or self.reader.has_ignored_tear_down
        if may_end_badly and as_under_pytest not in self._troubles:
            order = self.as_under_pytest() if as_under_pytest else tuple(as_run)
            mode = Mode.REFERENCE if as_under_pytest else Mode.AS_RUN
            report = self.run_without_victim(order, mode, passes_all=True)
            errors = [f"the tear-down of {r.torn_down}" for r in report.results if r.torn_down]
            errors += [r.message for r in report.results if r.outcome in _FATAL]
            errors.append(report.end.error or "")
            self._troubles[as_under_pytest] = errors[0].partition("\n")[0]
        return self._troubles.get(as_under_pytest, "")

    def passes_when_repeated(self, victim: str) -> bool:
        """Whether the victim passes in one of the reruns that its unit has in the same process."""
        reruns = self.unit.launch.reruns
        if not reruns:
            return False
        launch = replace(self.unit.launch, isolates=False)
        in_one_process = replace(self, unit=replace(self.unit, launch=launch))
        probe = Probe(victim, self.setup.template.timeout)
        (report,) = in_one_process.reports([(victim,) * (1 + reruns)], Mode.NO_RESET, probe)
        for result in report.results[1:]:
            self.reader.compare_conditions(result, result.outcome in PASSES)
            self.emit(events.TestRetried("repeated in its process", replace(result, detail="")))
        return not report.end.error and any(result.outcome in PASSES for result in report.results)

    def reachable(self, victim: str, order: Order) -> Order:
        """The order from its last crash on, as that is where a new worker takes over."""
        while True:
            probe = Probe(victim, self.setup.template.timeout)
            (report,) = self.shared.run_working_ahead([(*order, victim)], Mode.AS_RUN, probe)
            fatal = [r.id for r in report.results if r.outcome in _FATAL and r.id in order]
            result, trial = self.reader.read_report(report, victim)
            if not fatal or result.outcome is not Outcome.NOT_RUN:
                self.shared.keep_spare(Mode.AS_RUN, (*order, victim), (result, trial))
                return order
            order = (*filter(is_import, order), *order[order.index(fatal[-1]) + 1 :])


def deadline_in(pool: Pool, seconds: float) -> float:
    """The time that is so many seconds from now. 0 seconds means no limit."""
    return pool.launcher.now() + seconds if seconds else math.inf
