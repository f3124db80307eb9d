"""Has a file run again where giving it a worker of its own may have changed its result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from testrunner.execution.ledger import Ledger
from testrunner.execution.queue import Session, Work
from testrunner.execution.supervision import Worker
from testrunner.model import Outcome, Result, Unit, whole_files
from testrunner.protocol.from_worker import Said

# After so many files that no import has helped, the rest are taken to be broken too.
_MOST_IN_VAIN = 3


class SecondLooks:
    def __init__(self, units: Sequence[Unit], files: Sequence[str], helps_imports: bool) -> None:
        """`files` are all that plain pytest would import, in its order."""
        self._planned = {unit.key: unit for unit in whole_files(units)}
        self.sessions: list[Session] = []
        self._files = tuple(files)
        self._imports_left = _MOST_IN_VAIN if helps_imports else 0
        self._checked: set[tuple[str, str]] = set()
        self._failures: dict[tuple[str, str], list[Result]] = defaultdict(list)

    def after(self, ledger: Ledger, worker: Worker) -> list[Work]:
        """Call before the ledger is closed."""
        if ledger.import_error and worker.lease.hides_others:
            return []  # It goes to a worker that sees all devices.
        return [*self._at_its_end(ledger, worker.assignment.relay), *self._at_its_tests(ledger)]

    def _at_its_end(self, ledger: Ledger, relay: str) -> list[Work]:
        """A hook that objects to a file's reports alone has its say when all reports are in."""
        if not (relay and ledger.ended) or ledger.work.replays:
            return []
        said = {hook: s for hook, s in ledger.ended.said.items() if s != Said()}
        session = Session(ledger.unit, relay, said, has_passed=ledger.ended.exit_code == 0)
        self.sessions.append(session)
        return [Work(ledger.unit, replays=session)] if ledger.hand_over_objections() else []

    def _at_its_tests(self, ledger: Ledger) -> list[Work]:
        unit, work = ledger.unit, ledger.work
        if ledger.unseen and unit.key not in self._checked:
            self._checked.add(unit.key)
            imports = () if unit.launch.abroad else self._files
            whole = replace(self._planned[unit.key], serial=True, imports=imports)
            return [Work(replace(whole, claim=unit.claim), is_owed=True, check=ledger.unseen)]
        if not ledger.import_error or unit.file not in self._files[1:] or work.check:
            return []
        self._imports_left -= bool(unit.imports)
        if unit.imports or self._imports_left <= 0:
            return []
        # Alone once more at first, since an import that fails only once is no fault of ours.
        unit = replace(unit, imports=self._files) if work.import_error else unit
        return [replace(work, unit=unit, import_error=ledger.hand_over_import_error())]

    def forget_checks(self) -> None:
        """One of them may have come to nothing."""
        self._checked.clear()

    def note(self, ledger: Ledger) -> None:
        """Call once it is closed."""
        self._failures[ledger.unit.key] += ledger.failed

    def ready(self, work: Work) -> Work:
        """A check neither repeats a failure that is known, nor runs what has crashed or hung."""
        if not work.check:
            return work
        failures = self._failures[work.unit.key]
        fatal = tuple(result.id for result in failures if result.outcome is not Outcome.FAILED)
        known = frozenset(result.torn_down or result.id for result in failures)
        return replace(work, unit=replace(work.unit, avoided=fatal), known=known)
