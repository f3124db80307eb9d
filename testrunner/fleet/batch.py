"""A build's entries in the pool: taking them, giving parts away, and committing them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import inf

from testrunner import events
from testrunner.execution.accounting.ledger import Ledger
from testrunner.execution.idle import Backlog
from testrunner.execution.pool import Pool
from testrunner.execution.supervision import Worker
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.execution.work_queue import Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.fleet.claim import Claim
from testrunner.fleet.journal import Journal
from testrunner.fleet.messages import MOST_DEATHS, End, Mark, News, Wish
from testrunner.fleet.queue import SharedQueue
from testrunner.fleet.shares import shares
from testrunner.model.units import Unit
from testrunner.protocol.from_worker import DevicesLacking, Message

KILLER = "two runners were lost while they ran it, so no other runs it"


class BuildBatch(UnitBatch):
    queue: SharedQueue

    def __init__(
        self,
        pool: Pool,
        setup: WorkerSetup,
        units: Sequence[Unit],
        policy: Policy,
        emit: events.Consumer,
        queue: SharedQueue,
        journal: Journal,
    ) -> None:
        """`units` are all the units of the build."""
        super().__init__(pool, setup, units if queue.news.runner else (), policy, emit, queue)
        self._journal = journal
        self._selections, self._unmatched = self._unmatched, {}
        self._answered: News | None = None  # The last news whose demand has been met.
        # Each file's longest import, since a fork's says nothing.
        self._start_ups: dict[str, float] = {}
        queue.on_taken = self._on_taken
        queue.on_lost = self._on_lost

    def run(self, until: Callable[[], bool] | None = None) -> None:
        if self.queue.news.runner:
            super().run(until)
        if self._is_leaving:
            self.queue.hand_back()
        self._abandon_fatal_claims()
        self._commit(has_judged=True)
        self._abandon_orphans()
        self.queue.link.wait()
        self.queue.hear()
        self.selected += self.queue.news.tests + self.queue.news.unfit

    @property
    def has_failed(self) -> bool:
        return bool(self._journal.failures) or self.is_stopping

    def on_turn(self) -> None:
        queue = self.queue
        queue.hear()
        if queue.trouble:
            self.cancel("it cannot go on without its queue")
        elif queue.news.stop:
            self.stop(queue.news.stop)
        if self._is_leaving:
            queue.hand_back()
        self._abandon_orphans()
        self._commit()
        offers = [] if self.is_stopping else self._backlogs()
        if queue.news.demand.idle and queue.news is not self._answered and queue.link.is_current:
            self._answered = queue.news
            has_joined_here = self.may_start and self.find_more()
            if not has_joined_here:
                for backlog in offers:
                    self._give_shares(backlog)
        is_alone = any(worker.is_alone for worker in self.running)
        queue.ask(
            Wish(
                idle=0 if is_alone else max(0, min(self._room, self._pool.free_slots)),
                takes_serial=not self._pool.is_busy,
                backlog=round(1000 * sum(backlog.work for backlog in offers)),
                members=sum(backlog.division.members for backlog in offers),
                failures=self._policy.max_failures,
            )
        )

    def handle_messages(self, worker: Worker, messages: Iterable[Message]) -> None:
        ledger = self._ledgers[worker]
        heard = list(messages)
        super().handle_messages(worker, heard)
        known = self._start_ups.get(worker.file, 0.0)
        self._start_ups[worker.file] = max(known, worker.import_seconds)
        for message in heard:
            if isinstance(message, DevicesLacking) and not ledger.work.check:
                piece = replace(ledger.unit, is_piece=True)
                self._give(ledger, piece, message.tests, message.devices)

    def worker_ended(self, worker: Worker) -> list[Work]:
        """Serial tests go to a runner that is empty anyway, or this one would have to drain.

        Those that need just one device go to any runner, however few it has.
        """
        ledger = self._ledgers[worker]
        if not (self.is_stopping or worker.interrupted or ledger.unit.serial):
            serial = ledger.outstanding.pop_deferred(lambda needs: needs.is_serial)
            self._give(ledger, replace(ledger.unit, serial=True), serial)
            narrow = ledger.outstanding.pop_deferred(lambda needs: needs.is_narrow)
            self._give(ledger, replace(ledger.unit, is_narrow=True), narrow)
        return super().worker_ended(worker)

    def stop(self, reason: str) -> None:
        if not (self.is_stopping or self._is_leaving):
            self.queue.link.stop(self.rejection or reason, list(self.queue.claims))
        super().stop(reason)

    @property
    def _is_leaving(self) -> bool:
        """Whether the build goes on without this runner."""
        interrupts = self._pool.interrupts
        return bool(interrupts.count or interrupts.deadline.has_cut or self.queue.trouble)

    @property
    def _room(self) -> int:
        return 0 if self._own_blocking_step() else super()._room

    @property
    def _failures(self) -> int:
        """The failures of the other runners count too, once they stand."""
        own = self._journal.failures
        excused = self._journal.excused
        named = self.queue.news.failures
        return len(own) + sum(1 for name in named if name not in own and name not in excused)

    def _blocking_step(self) -> Callable[[], object] | None:
        return super()._blocking_step() or self._own_blocking_step()

    def _own_blocking_step(self) -> Callable[[], object] | None:
        if self.is_stopping:
            return None
        if self.queue.fatal_claims:
            return self._abandon_fatal_claims
        # The last word on a failure needs a machine on which nothing else runs.
        is_waiting = any(not claim.unfinished for claim in self.queue.claims.values())
        return self._judge_and_commit if is_waiting and not self.running else None

    def _judge(self) -> int:
        before = set(self._journal.failures)
        if not self.queue.trouble:
            super()._judge()
        return self._failures - len(self._journal.failures.keys() - before)

    def _judge_and_commit(self) -> None:
        self._judge()
        self._commit(has_judged=True)

    def _commit(self, has_judged: bool = False) -> None:
        if self._is_leaving:
            return
        for claim in list(self.queue.claims.values()):
            is_judged = has_judged or not (claim.awaits_verdicts and claim.failures)
            if is_judged and not claim.unfinished and (has_judged or not self.is_stopping):
                claim.mark(claim.failures, Mark.STANDS)
                self.queue.end(claim, End.CUT if self.is_stopping else End.DONE)

    def _abandon_fatal_claims(self) -> None:
        while self.queue.fatal_claims:
            claim, work = self.queue.fatal_claims.pop()
            # If a third was lost, it is the import that kills.
            self._abandon(work, KILLER, inf if claim.deaths == MOST_DEATHS else 0)
            claim.unfinished = 0

    def _abandon_orphans(self) -> None:
        orphans, self.queue.orphans = self.queue.orphans, []
        self._abandon(orphans, seconds=0)

    def _on_taken(self, claim: Claim, work: list[Work]) -> None:
        if work:
            unit = work[0].unit
            is_whole = claim.entry.tests is None
            estimate = round(unit.estimate * len(work), 3) if is_whole else 0.0
            self._emit(events.WorkTaken(unit.file, len(work), estimate, claim.lease))
            if is_whole and not claim.given and unit.file in self._selections:
                self._unmatched[unit.file] = self._selections[unit.file]

    def _on_lost(self, lease: int) -> None:
        self._journal.forget(lease)
        self._checks.forget_checks()
        self._pool.launcher.notify(
            "this runner was silent for longer than its lease, so others have taken over its "
            "work; what it ran of that does not count"
        )
        for worker, work in self.running.items():
            if work.unit.claim == lease:
                self._unmatched.pop(work.unit.file, None)
                worker.interrupt(at_once=False)

    def _backlogs(self) -> list[Backlog]:
        return [x for x in super()._backlogs() if x.ledger.unit.claim in self.queue.claims]

    def _is_worth_joining(self, backlog: Backlog) -> bool:
        """A unit is not worth joining if another runner's backlog is much longer."""
        members = backlog.division.members
        demand = self.queue.news.demand
        is_long = shares(backlog.work, members, backlog.start_up, demand)
        return bool(is_long) and super()._is_worth_joining(backlog)

    def _give_shares(self, backlog: Backlog) -> None:
        ledger = backlog.ledger
        division = backlog.division
        work = backlog.work
        start_up = self._start_ups.get(ledger.unit.file, 0.0)
        for seconds in shares(work, division.members, start_up, self.queue.news.demand):
            self._give(ledger, replace(ledger.unit, is_piece=True), division.give(seconds / work))
            work -= seconds

    def _give(self, ledger: Ledger, unit: Unit, tests: Sequence[str], devices: int = 1) -> None:
        claim = self.queue.claims.get(unit.claim)
        if claim is None:
            return
        tests = [test for test in tests if test not in claim.given]
        if tests:
            ledger.give_away(tests)
            self.queue.give(unit, tests, devices)

    def _new_ledger(self, work: Work) -> Ledger:
        ledger = super()._new_ledger(work)
        self._journal.leases[ledger.number] = work.unit.claim
        return ledger
