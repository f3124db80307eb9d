"""Sends a run's events to the build under their leases, and a failure at once."""

from testrunner import events
from testrunner.fleet.claim import Claim
from testrunner.fleet.messages import Entry, Mark, escaped, packed
from testrunner.fleet.queue import SharedQueue
from testrunner.model.results import Outcome, Result
from testrunner.reporting.event_log import lines_of

_MOST_HELD = 2**20  # Bytes, for each lease.


class Journal:
    def __init__(self, queue: SharedQueue, has_verdicts: bool) -> None:
        self.leases: dict[int, int] = {}  # The lease of each unit, by the unit's number.
        # The lease of each of this runner's failures that is not excused.
        self.failures: dict[str, int] = {}
        self.excused: set[str] = set()
        self._queue = queue
        self._has_verdicts = has_verdicts
        self._own = Claim(0, Entry("", 0))
        self._conclusion_marks: list[str] = []  # This runner's name, once the run has started.

    def __call__(self, event: events.Event) -> None:
        claim = self._claim_of(event)
        if claim is None:
            return
        claim.lines += b"".join(lines_of(event))
        match event:
            case events.RunStarted(runner=runner):
                self._conclusion_marks = [runner]
            case events.TestFinished(result=result):
                claim.tests += 1
                if result.outcome.is_failure:
                    self._test_failed(claim, result)
            case events.TestJudged(id=test_id, is_excused=True):
                claim.failures.discard(test_id)
                claim.mark([test_id], Mark.EXCUSED)
                self.failures.pop(escaped(test_id), None)
                self.excused.add(escaped(test_id))
            case events.TestJudged(id=test_id):
                claim.mark([test_id], Mark.STANDS)
            case events.UnitFinished(file=file, error=str()):
                self._failed(claim, file)
            case events.GateFailed(gate):
                self._failed(claim, gate)
                claim.mark([gate], Mark.STANDS)
        if claim.marks or claim is self._own or len(claim.lines) > _MOST_HELD:
            self._queue.link.send(claim.parcel())

    def forget(self, lease: int) -> None:
        """Forget the failures under a lost lease, since another runner now says what fails."""
        self.failures = {name: held for name, held in self.failures.items() if held != lease}

    def promise_conclusion(self) -> None:
        """A hook may fail the run at the session's end, so without that the build cannot pass."""
        self._own.mark(self._conclusion_marks, Mark.UNCONCLUDED)
        self._queue.link.send(self._own.parcel())

    def conclude(self, has_concluded: bool, coverage: bytes) -> None:
        if has_concluded:
            self._own.mark(self._conclusion_marks, Mark.EXCUSED)
        parcel = self._own.parcel()
        parcel.coverage = packed(coverage) if coverage else ""
        self._queue.link.send(parcel)

    def _test_failed(self, claim: Claim, result: Result) -> None:
        self._failed(claim, result.id)
        claim.awaits_verdicts = self._has_verdicts
        # A crash or a timeout may be the first sign that this machine is going down.
        if result.outcome is Outcome.FAILED:
            claim.mark([result.id], Mark.SEEN if self._has_verdicts else Mark.STANDS)

    def _failed(self, claim: Claim, name: str) -> None:
        claim.failures.add(name)
        self.failures[escaped(name)] = claim.lease

    def _claim_of(self, event: events.Event) -> Claim | None:
        match event:
            case (
                events.RunStarted()
                | events.SuiteCollected()
                | events.CoverageLimit()
                | events.GateFailed()
            ):
                return self._own
            case events.WorkTaken():
                lease = event.lease
            case events.TestRetried(result=result):
                lease = self.failures.get(escaped(result.id), 0)
            case _:
                lease = self.leases.get(getattr(event, "unit", 0), 0)
        return self._queue.claims.get(lease)
