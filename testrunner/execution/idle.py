"""Estimates how much work running units have left that idle workers could take over."""

from collections.abc import Iterator, Mapping

from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.division import Division
from testrunner.execution.limits import Phase
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import Work
from testrunner.support.records import frozen

# A worker joins if so much of the unit's work is left, beyond what its start costs.
WORTH_JOINING = 2.0


@frozen
class Backlog:
    worker: Worker  # One of the workers on the unit.
    ledger: Ledger
    division: Division
    seconds: float  # How long its workers together will still take.

    @property
    def work(self) -> float:
        """The seconds that one worker would take."""
        return self.seconds * self.division.members

    @property
    def start_up(self) -> float:
        """The seconds that a further worker on this machine would need to start."""
        return 0.0 if self.worker.process.as_host else self.worker.import_seconds

    def for_a_joiner(self) -> Work:
        return Work(self.ledger.unit, is_owed=True, joins=self.division, is_extra=True)


def backlogs(running: Mapping[Worker, Ledger], now: float) -> Iterator[Backlog]:
    """A unit that a worker is just joining is left out, since its new pace has yet to show."""
    members: dict[Division, list[Worker]] = {}
    for worker, ledger in running.items():
        if ledger.division:
            members.setdefault(ledger.division, []).append(worker)
    for division, workers in members.items():
        if all(worker.phase is not Phase.IMPORT for worker in workers):
            longest = max(worker.seconds_in_phase for worker in workers)
            if seconds := division.seconds_left(now, longest):
                yield Backlog(workers[0], running[workers[0]], division, seconds)
