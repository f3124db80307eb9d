"""Runs single workers to their end, outside any run's accounts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from testrunner import events, protocol
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.ledger import Ledger, Rules, Work
from testrunner.execution.supervision import Worker
from testrunner.execution.workers import Workers
from testrunner.model import Leak, Result, Unit


@dataclass
class ProbeReport:
    results: list[Result] = field(default_factory=list)
    checkpoints: list[Result] = field(default_factory=list)
    leaks: tuple[Leak, ...] = ()  # Of classes and modules.
    glimpse: dict[str, int] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0
    has_end_hooks: bool = False

    def take(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(result=result):
                self.results.append(result)
            case events.UnitFinished():
                self.leaks, self.error, self.seconds = event.leaks, event.error, event.duration


def run_probes(
    workers: Workers,
    probes: Sequence[tuple[Unit, protocol.Probe]],
    interrupts: Interrupts,
    deadline: float,
) -> list[ProbeReport] | None:
    """All at once. None if an interrupt or the deadline came first."""

    def is_over() -> bool:
        return bool(interrupts.count) or time.monotonic() > deadline

    if is_over():
        return None
    reports = [ProbeReport() for _ in probes]
    waiting = list(zip(probes, reports, strict=True))
    running: list[tuple[Worker, Ledger, ProbeReport]] = []
    was_cut = False
    while running or (waiting and not is_over()):
        while waiting and (lease := workers.lease(waiting[0][0][0], may_borrow=True)):
            (unit, probe), report = waiting.pop(0)
            ledger = Ledger(0, Work(unit), report.take, False, Rules())
            running.append((workers.start(unit, lease, probe=probe), ledger, report))
        workers.launcher.wait()
        for worker, ledger, report in running:
            if is_over():
                was_cut = True
                worker.interrupt(at_once=interrupts.count > 1)
            for message in worker.poll():
                if isinstance(message, protocol.Checkpoint):
                    report.checkpoints.append(message.result)
                elif isinstance(message, protocol.Glimpse):
                    report.glimpse = message.state
                else:
                    ledger.take(message)
            if worker.is_done:
                ledger.close(worker, is_stopping=True)
                report.has_end_hooks = bool(ledger.ended and ledger.ended.has_end_hooks)
                worker.close()
        running = [entry for entry in running if not entry[0].is_done]
    return None if was_cut or waiting else reports
