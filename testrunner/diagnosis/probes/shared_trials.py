"""Saves probes: one that passes through several of a unit's victims is a trial of each."""

from collections import defaultdict, deque
from collections.abc import Sequence

from testrunner.diagnosis.probes.probe_runner import ProbeRunner
from testrunner.diagnosis.probes.trial_reader import TrialReader
from testrunner.diagnosis.trials import Mode, Order, Trial
from testrunner.execution.probes import ProbeReport
from testrunner.model.results import Outcome, Result
from testrunner.protocol.to_worker import Probe


class SharedTrials:
    def __init__(self, runner: ProbeRunner, reader: TrialReader) -> None:
        self.waiting: set[str] = set()  # Victims that are yet to be judged.
        self._runner = runner
        self._reader = reader
        self._shared_orders: list[tuple[Mode, Order]] = []
        self._together: dict[tuple[Mode, Order], dict[str, bool]] = {}
        # Trials that have run, but have not been asked for yet. Each is given out once.
        self._spare: dict[tuple[Mode, Order], deque[tuple[Result, Trial]]] = defaultdict(deque)

    def share(self, mode: Mode, order: Order) -> None:
        """Have a trial of any beginning of this order go on to the last victim in it."""
        if (mode, order) not in self._shared_orders:
            self._shared_orders.append((mode, order))

    def keep_spare(self, mode: Mode, order: Order, seen: tuple[Result, Trial]) -> None:
        self._spare[mode, order].append(seen)

    def together(self, order: Order, mode: Mode) -> dict[str, bool]:
        """Whether each waiting victim passes when all of them run after this order."""
        if (mode, order) not in self._together:
            waiting = self.waiting.difference(order)
            victims = [test for test in dict.fromkeys(self._runner.tests) if test in waiting]
            report = self._runner.run_without_victim((*order, *victims), mode)
            has_passed = {}
            for victim in victims:
                _, trial = self._reader.read_report(report, victim)
                if trial.passed or trial.failure:
                    has_passed[victim] = trial.passed
            self._together[mode, order] = has_passed
        return self._together[mode, order]

    def forget_together(self) -> None:
        self._together.clear()

    def results(
        self, orders: Sequence[Order], mode: Mode, probe: Probe
    ) -> list[tuple[Result, Trial]]:
        """A trial for each order, which ends with the victim. Spare trials are used first."""
        found: dict[int, tuple[Result, Trial]] = {}
        missing: dict[int, Order] = {}
        for index, order in enumerate(orders):
            if spare := self._spare.get((mode, order)):
                found[index] = spare.popleft()
            else:
                missing[index] = self._extended(mode, order)
        reports = self.run_working_ahead(list(missing.values()), mode, probe)
        for (index, order), report in zip(missing.items(), reports, strict=True):
            earlier = orders[index].count(probe.victim) - 1
            found[index] = self._reader.read_report(report, probe.victim, earlier)
            self._keep_for_waiting_victims(mode, order, report)
        return [found[index] for index in range(len(orders))]

    def run_working_ahead(self, orders: list[Order], mode: Mode, probe: Probe) -> list[ProbeReport]:
        """Run the orders. An idle core tries the victim alone, as each stage of a search needs."""
        runner = self._runner
        alone = (probe.victim,)
        has_room = runner.works_ahead and 0 < len(orders) < runner.width and mode is Mode.AS_RUN
        if not has_room or alone in orders or self._spare[mode, alone]:
            return runner.reports(orders, mode, probe)
        *reports, extra = runner.reports([*orders, alone], mode, probe)
        self.keep_spare(mode, alone, self._reader.read_report(extra, probe.victim))
        return reports

    def _keep_for_waiting_victims(self, mode: Mode, order: Order, report: ProbeReport) -> None:
        for end, step in enumerate(order, 1):
            if step in self.waiting:
                result, trial = self._reader.read_report(report, step)
                if result.outcome is not Outcome.NOT_RUN:
                    self.keep_spare(mode, order[:end], (result, trial))

    def _extended(self, mode: Mode, order: Order) -> Order:
        """Continue the order to the last waiting victim of a shared order that begins with it."""
        for shared_mode, shared in self._shared_orders:
            if shared_mode is mode and len(order) > 1 and shared[: len(order)] == order:
                ends = (end for end, step in enumerate(shared, 1) if step in self.waiting)
                return shared[: max([len(order), *ends])]
        return order
