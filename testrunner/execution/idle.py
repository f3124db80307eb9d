"""Which running units an idle worker should join."""

from collections.abc import Iterator, Mapping

from testrunner.execution.ledger import Ledger
from testrunner.execution.limits import Phase
from testrunner.execution.queue import Work
from testrunner.execution.supervision import Worker
from testrunner.protocol import Depth


def work_for_the_idle(running: Mapping[Worker, Ledger], now: float) -> Iterator[Work]:
    """One worker at a time, since the pace with it shows only once it has started."""
    for worker, ledger in running.items():
        members = [other for other in running if running[other].division is ledger.division]
        if ledger.division and all(member.phase is not Phase.IMPORT for member in members):
            start_up = 0.0 if Depth.FILE in worker.process.parked else worker.import_seconds
            longest = max(member.seconds_in_phase for member in members)
            if ledger.division.wants_another(now, start_up, longest):
                yield Work(ledger.unit, is_owed=True, joins=ledger.division, is_extra=True)
