"""The `Lab` whose trials are real probes. It announces each trial of its one victim."""

from collections.abc import Sequence
from dataclasses import replace

from testrunner import events
from testrunner.diagnosis.probes.probe_runner import ProbeRunner
from testrunner.diagnosis.probes.shared_trials import SharedTrials
from testrunner.diagnosis.probes.trial_reader import TrialReader
from testrunner.diagnosis.trials import Mode, Order, Trial, described, is_import
from testrunner.model.results import TIMED_OUT, Result
from testrunner.protocol.to_worker import Probe, Proof

# Once a test that hangs has been seen to pass, it need not be waited for as long.
_TIMEOUT_FACTOR = 20  # It multiplies the time of the longest pass.
_LEAST_TIMEOUT = 2.0
_MOST_SWEEPERS = 4  # Workers take turns at a sweep's cuts, and each has to make the replay.


class VictimLab:
    def __init__(
        self, runner: ProbeRunner, reader: TrialReader, shared: SharedTrials, victim: str
    ) -> None:
        self._runner = runner
        self._reader = reader
        self._shared = shared
        self._victim = victim
        self._longest_pass: float | None = None
        self._failures: set[str | None] = set()
        self.seconds = 0.0  # The longest that the victim has taken.

    @property
    def width(self) -> int:
        # A busy machine would be one more reason to time out.
        return 1 if TIMED_OUT in self._failures else self._runner.width

    def run(self, orders: Sequence[Order], mode: Mode) -> list[Trial]:
        found = self._shared.results([(*o, self._victim) for o in orders], mode, self._probe())
        return [self._note(o, mode, *seen) for o, seen in zip(orders, found, strict=True)]

    def sweep(
        self, head: Order, cuts: Sequence[int], tail: Order, mode: Mode
    ) -> list[Trial] | None:
        if self._runner.setup.template.separation.why_not_fork or any(map(is_import, tail)):
            return None
        workers = min(self.width, len(cuts), _MOST_SWEEPERS) if self._runner.works_ahead else 1
        tasks = [self._sweep(head, cuts[first::workers], tail) for first in range(workers)]
        reports = self._runner.side_by_side(tasks, mode)
        if sum(len(report.checkpoints) for report in reports) < len(cuts):
            return None
        results = [reports[n % workers].checkpoints[n // workers] for n in range(len(cuts))]
        return [
            self._note(head[:cut] + tail, mode, *self._reader.read_result(result), is_fork=True)
            for cut, result in zip(cuts, results, strict=True)
        ]

    def _sweep(self, head: Order, cuts: Sequence[int], tail: Order) -> tuple[Order, Probe]:
        imports = sum(map(is_import, head))
        checkpoints = tuple(cut - imports for cut in cuts)
        probe = replace(self._probe(), checkpoints=checkpoints, tail=len(tail) + 1)
        return (*head[: max(cuts)], *tail, self._victim), probe

    def witness(self, culprits: Order, mode: Mode, proof: Proof) -> Trial:
        probe = replace(self._probe(), proof=proof)
        return trial_apart(self._runner, self._reader, (*culprits, self._victim), mode, probe)

    def _probe(self) -> Probe:
        timeout = self._runner.setup.template.timeout
        if timeout and self._longest_pass is not None and TIMED_OUT in self._failures:
            timeout = min(timeout, max(_LEAST_TIMEOUT, _TIMEOUT_FACTOR * self._longest_pass))
        return Probe(self._victim, timeout)

    def _note(
        self, order: Order, mode: Mode, result: Result, trial: Trial, is_fork: bool = False
    ) -> Trial:
        if trial.passed and mode is Mode.REFERENCE:
            # What its import has drawn may be the cause, and all its forks have the same.
            self._runner.setup = replace(self._runner.setup, reuses_files=False)
        self.seconds = max(self.seconds, result.duration)
        if trial.passed and result.duration:
            self._longest_pass = max(self._longest_pass or 0.0, result.duration)
        # One traceback of each failure is enough.
        detail = "" if trial.failure in self._failures else result.detail
        if mode is Mode.REFERENCE and self._runner.setup.cold_variables:
            detail = result.detail
        self._failures.add(trial.failure)
        circumstances = described(order, mode)
        if is_fork:
            circumstances += ", in a fork"
        self._runner.emit(
            events.TestRetried(circumstances, replace(result, detail=detail), is_fork)
        )
        return trial


def trial_apart(
    runner: ProbeRunner, reader: TrialReader, order: Order, mode: Mode, probe: Probe
) -> Trial:
    """Try the order's last test. Copies do that, so it serves no other victim and no verdict."""
    (report,) = replace(runner).reports([order], mode, probe)
    earlier = order.count(probe.victim) - 1
    _, trial = replace(reader, unlike={}).read_report(report, probe.victim, earlier)
    return trial
