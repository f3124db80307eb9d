"""One worker's part in a unit that several workers divide: the pieces it takes, and its leaving."""

from testrunner.execution.accounting.outstanding import Outstanding
from testrunner.execution.accounting.unit_status import UnitStatus
from testrunner.execution.division import Division
from testrunner.execution.work_queue import Work
from testrunner.model.units import Check
from testrunner.protocol import from_worker


class Membership:
    def __init__(
        self, number: int, work: Work, status: UnitStatus, outstanding: Outstanding
    ) -> None:
        self.division = work.joins
        self._number = number
        self._work = work
        self._status = status
        self._outstanding = outstanding
        self._has_retired = False

    def take(self, message: from_worker.Message) -> None:
        match message:
            case from_worker.Divisible():
                tests = self._outstanding.announced
                self.division = Division(message, tests, self._work.unit.takes_imports)
                self._outstanding.pending.clear()
            case from_worker.PieceTaken(start, stop) if self.division:
                self._outstanding.pending.update(self.division.take(self._number, start, stop))
            case from_worker.StateLeftForLaterTests(test_id) if self.division:
                self.division.state_left_by = self.division.state_left_by or test_id
            case from_worker.Retired():
                self._has_retired = True

    def leave(self, is_stopping: bool) -> list[Work]:
        """Call when the worker has ended. Returns the work of its successor, if it needs one.

        The last member to leave answers for the tests that nobody has taken.
        """
        division = self.division
        if division is None:
            return []
        status = self._status
        pending = self._outstanding.pending
        division.members -= 1
        if self._work.joins and not division.has_given_to(self._number):
            # It came late, or could not collect the file beside the others, so it does not count.
            division.is_open = False
            status.is_void = True
            status.halted = None
            status.rejection = None
            status.errors.clear()
        if division.members:
            return []
        if self._has_retired and division.untaken and not (is_stopping or pending):
            return [Work(self._work.unit, is_owed=True, joins=division)]
        if division.state_left_by and division.is_divided and not status.hidden_change:
            status.hidden_change = from_worker.ChangeHidden(Check.TESTS, division.state_left_by)
        was_to_blame = not (division.is_divided or self._work.joins)
        rest = division.close()
        if rest and not was_to_blame:
            self._outstanding.has_progressed = True
            status.expect_early_end()
        pending.update(rest)
        return []
