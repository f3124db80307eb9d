"""The tests of one worker that have no outcome yet."""

from collections import Counter
from collections.abc import Callable, Iterable

from testrunner.execution.work_queue import Work
from testrunner.protocol.from_worker import Needs


class Outstanding:
    """Tests are counted, and not kept in sets, since a test may be repeated."""

    def __init__(self, work: Work) -> None:
        self.announced: list[str] = []  # All that the worker has collected to run, in order.
        self.pending: Counter[str] = Counter()  # The worker has yet to finish these.
        self.deferred: dict[Needs, list[str]] = {}  # The worker leaves these to others.
        # An earlier worker announced these, and this one has not collected them yet.
        self.unconfirmed: Counter[str] = Counter()
        if work.is_owed and not (work.check or work.joins):
            self.unconfirmed.update(work.unit.tests)
        self.has_progressed = False  # Some test has finished, so a new worker would get further.

    def add(self, tests: tuple[str, ...], needs: Needs | None) -> None:
        """Add collected tests. With `needs`, they are deferred to a worker that meets those."""
        if needs:
            self.deferred.setdefault(needs, []).extend(tests)
        else:
            self.pending.update(tests)
            self.announced += tests

    def confirm(self, tests: Iterable[str]) -> None:
        """Note that these tests have not gone missing."""
        for test_id in tests:
            _discard(self.unconfirmed, test_id)

    def finish(self, test_id: str) -> None:
        if _discard(self.pending, test_id):
            self.has_progressed = True

    def pop_deferred(self, is_wanted: Callable[[Needs], bool]) -> list[str]:
        chosen = list(filter(is_wanted, self.deferred))
        return [test for needs in chosen for test in self.deferred.pop(needs)]


def _discard(tests: Counter[str], test_id: str) -> bool:
    if test_id not in tests:
        return False
    tests[test_id] -= 1
    if not tests[test_id]:
        del tests[test_id]
    return True
