"""A plain suite's sessions in the pool, and which of them gives a worker its process.

There is one, unless several workers are asked for: then each slot has a further one, which is a
fork of the first where it can be. A session that is lost, or unfit for an order, is replaced only
after it has ended, since a suite may move files aside or take a port while one is live.
"""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from testrunner.errors import UsageError
from testrunner.execution.batch import Batch, Spawn
from testrunner.execution.pool import Pool
from testrunner.execution.processes.fork_client import Process, Variables
from testrunner.execution.processes.session import Order, Session
from testrunner.execution.supervision import Worker
from testrunner.execution.work_queue import LocalQueue, Work
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.units import Unit
from testrunner.protocol.from_worker import Ended, Halted, Message, Problem, Rejected
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_session import (
    CollectionOver,
    Conclude,
    Picks,
    SessionConfigured,
    SessionRules,
)
from testrunner.support.records import frozen

_ATTEMPTS = 3
_WHILE_STARTING = 0.008  # Seconds between two looks at a session for which all else waits.


@frozen
class _SessionKey:
    """Identifies a slot's session. The first session has the key None."""

    slot: int
    variables: Variables
    is_for_trials: bool = False


class Sessions(Batch):
    needs_slots = False

    def __init__(self, pool: Pool, setup: WorkerSetup, rules: SessionRules) -> None:
        super().__init__(setup.assigning(task=Task.HOST), LocalQueue([]))
        self.rules = rules
        self.picks = rules.picks
        self.root = setup.template.rootdir  # Where ids begin.
        self.settled: SessionConfigured | None = None
        self.logs: list[str] = []
        self.problems: list[str] = []  # What went wrong at the end of sessions that have run tests.
        self.first_hand: Session | None = None  # The last of the first sessions to have run files.
        self.has_lost_state = False  # The session that ends the run is not the one that began it.
        self._pool = pool
        self._live: dict[_SessionKey | None, Session] = {}
        self._failures: dict[_SessionKey | None, tuple[Message, ...]] = {}
        self._orders: list[Order] = []
        self._losses = 0  # How many sessions were lost before they had collected.
        self._interrupts_heard = 0
        self._is_closed = False
        self.first = self._open(None, self.picks)  # The latest session with the key None.

    @property
    def is_distributed(self) -> bool:
        return bool(self.settled and self.settled.is_distributed)

    @property
    def failure(self) -> tuple[Message, ...]:
        """Why the suite cannot be collected. Empty if it can."""
        return self._failures.get(None, ())

    def await_files(self) -> Session:
        """Wait until the first session has found the test files.

        Its `found` stays None if the suite is too broken to look at.
        """
        self._pool.run(self, lambda: bool(self.first.found or self._cannot_start))
        # A run that meets its deadline still gets a report.
        if not self._pool.interrupts.is_overdue:
            self._pool.raise_if_cut_off(self)
        for message in self.failure:
            if isinstance(message, Rejected):
                raise UsageError(message.text)
        return self.first

    def await_order(self) -> CollectionOver | None:
        self._pool.run(self, lambda: bool(self._ready(None, self.picks) or self._cannot_start))
        return self.first.ordered

    def anew(self, seed: int) -> "Sessions":
        """Replace these sessions for a further round, in which plugins draw other seeds."""
        self.close()
        rules = replace(self.rules, picks=self.picks, waits_for_picks=False, broken={})
        successor = Sessions(self._pool, self.setup.assigning(seed=seed), rules)
        successor.await_files()
        return successor

    def for_trials(self, more_arguments: Sequence[str]) -> "Sessions":
        """Replace these sessions by ones that have the same seeds, and write no reports."""
        self.close()
        rules = replace(self._later_rules(self.picks), is_reporting=False)
        setup = replace(self._later_setup(), is_cold=self.setup.is_cold)
        successor = Sessions(self._pool, setup.with_arguments(*more_arguments), rules)
        successor.await_files()
        return successor

    def has_state_of(self, host: str) -> bool:
        """Whether a trial finds all that the files which were kept in that session have left."""
        is_live = self._live.get(None) is self.first and self.first.name == host
        return is_live and self.can_try_at_once()

    def can_try_at_once(self) -> bool:
        return not self.is_distributed and self.first.can_try and not self.first.is_spent

    def serve(self, rules: Assignment, imports: tuple[str, ...], process: Process) -> None:
        self._orders.append(Order(process, rules, self._picks_for(imports)))
        self.on_turn()

    def for_one_trial(self, imports: tuple[str, ...]) -> Assignment:
        """End all sessions, and return the assignment for a trial that starts its own.

        Such a trial watches the session's collection.
        """
        self._end(self._live, Conclude())
        rules = replace(self._later_rules(self._picks_for(imports)), is_reporting=False)
        rules = replace(rules, slots=replace(rules.slots, count=1, have_own_devices=False))
        return self._later_setup().template.with_fields(session=rules)

    def end_slots(self) -> None:
        self._end([key for key in self._live if key], None)

    def conclude(self, order: Conclude, meanwhile: Callable[[], object] | None) -> Session | None:
        """Returns the session that has had the order, unless none can be started."""
        self.end_slots()
        if self.first.is_ending or (self.first.is_spent and not self.first.has_served_run):
            self._end([None], Conclude())
        if None not in self._live and not self._cannot_start:
            self._open(None, self.picks)
        if meanwhile and None in self._live and self.first.is_listening:
            self.first.end(order)
            meanwhile()
        self._end([None], order)
        self._is_closed = True
        return self.first if self.first.is_ending else None

    def close(self) -> None:
        """End the sessions, if the command has had no run to conclude."""
        # After an error in the middle of a run, turning the loop would go on with that.
        if self._pool.is_idle and not self._is_closed:
            self.end_slots()
            self._end([None], Conclude())
        self._is_closed = True

    @property
    def is_done(self) -> bool:
        return self._is_closed

    @property
    def max_sleep(self) -> float:
        are_at_rest = all(s.ordered and not s.is_ending for s in self._live.values())
        is_waiting = self.first.is_listening and not self._orders
        return math.inf if (are_at_rest and not self._orders) or is_waiting else _WHILE_STARTING

    def on_turn(self) -> None:
        for session in self._live.values():
            if declined := session.poll():
                self._orders.insert(0, declined)
        waiting, self._orders = self._orders, []
        self._orders += [o for o in waiting if not (o.process.is_withdrawn or self._place(o))]

    def start(self, work: Work, spawn: Spawn) -> Worker:
        return spawn(self._starting, work)

    def handle_messages(self, worker: Worker, messages: Iterable[Message]) -> None:
        session = self._live[self._key_of(worker)]
        session.handle_messages(messages)
        self.settled = self.settled or session.settled

    def cancel(self, reason: str, at_once: bool = False) -> None:
        """A session that has collected is left to end in order, unless the user insists."""
        interrupts = self._pool.interrupts
        is_new_interrupt = interrupts.count > self._interrupts_heard
        self._interrupts_heard = interrupts.count
        insists = at_once and (interrupts.is_signalled or interrupts.is_overdue)
        for session in self._live.values():
            is_starting = not (session.ordered or session.is_listening or session.is_ending)
            if insists or is_starting or (session.is_ending and is_new_interrupt):
                session.worker.interrupt(insists)

    def worker_ended(self, worker: Worker) -> list[Work]:
        key = self._key_of(worker)
        session = self._live.pop(key)
        if unserved := session.close():
            unserved.attempts += 1
            self._orders.insert(0, unserved)
        if session.has_served_run and session.is_ending:
            self.problems += session.problems()
        if session.has_served_run and key is None:
            self.first_hand = session
        if session.has_served_run and (key is None or not session.has_concluded):
            self.has_lost_state = True
        if not (session.ordered or session.is_ending or worker.interrupted):
            self._after_failed_start(key, session)
        return []

    @property
    def _cannot_start(self) -> bool:
        return bool(self.failure or self._pool.interrupts.count)

    def _key_of(self, worker: Worker) -> _SessionKey | None:
        return next(key for key, each in self._live.items() if each.worker is worker)

    def _picks_for(self, imports: tuple[str, ...]) -> Picks | None:
        paths = (os.path.normpath(os.path.join(self.root, file)) for file in imports)
        return dict.fromkeys(paths, ()) or self.picks

    def _place(self, order: Order) -> bool:
        """Returns whether the order has been answered, or passed on to a session."""
        key = self._key_for(order)
        failure = self._failures.get(key) or self.failure
        if order.attempts >= _ATTEMPTS:
            failure = Problem("each session has ended before it could start this file"), Ended(1)
        if failure:
            order.process.refusal = failure
            return True
        if (session := self._live.get(key)) and not session.suits(order):
            if session.is_listening:
                session.end(self._last_order(key))
            return False
        if session := self._ready(key, order.picks):
            session.serve(order)
        return bool(session)

    def _key_for(self, order: Order) -> _SessionKey | None:
        rules = order.rules
        if not (self.is_distributed and rules.task.runs_tests) or rules.separation.is_in_place:
            return None
        key = _SessionKey(rules.placement.slot, order.process.variables)
        usual = self._live.get(key)
        is_changed = usual and usual.has_served_run and usual.has_run_tests
        return replace(key, is_for_trials=True) if order.is_trial and is_changed else key

    def _ready(self, key: _SessionKey | None, picks: Picks | None) -> Session | None:
        """Return the key's session if it can take an order.

        Otherwise take the next step towards that, and return None.
        """
        if (session := self._live.get(key)) is None:
            if not self._cannot_start and (key is None or self._ready(None, picks)):
                self._open(key, picks)
            return None
        if session.is_listening and session.waits_for_picks:
            session.collect(picks)
        return session if session.is_listening else None

    def _open(self, key: _SessionKey | None, picks: Picks | None) -> Session:
        setup = self.setup
        rules = self.rules
        if self.settled:
            setup = self._later_setup()
            rules = self._later_rules(picks)
        if key:
            setup, rules = self._for_a_slot(key, setup, rules)
        self._starting = setup.assigning(session=rules)
        self.queue.add(Work(Unit("")))
        self._pool.start_one_of(self)
        session = self._live[key] = Session(self._pool.launcher, list(self.running)[-1])
        self.logs.append(session.worker.process.log)
        if key is None:
            self.first = session
        return session

    def _later_setup(self) -> WorkerSetup:
        settled = self.settled or SessionConfigured()
        setup = self.setup.with_arguments(*settled.pinned).assigning(dist=settled.dist)
        return replace(setup, is_cold=False)  # A second session is often followed by many.

    def _later_rules(self, picks: Picks | None) -> SessionRules:
        """Return the rules of a later session, with the seeds that plugins drew for the run."""
        settled = self.settled or SessionConfigured()
        slots = replace(self.rules.slots, seeds=settled.seeds)
        rules = replace(self.rules, slots=slots, seed_header=settled.seed_header)
        return replace(rules, picks=picks, waits_for_picks=False, is_first=False)

    def _for_a_slot(
        self, key: _SessionKey, setup: WorkerSetup, rules: SessionRules
    ) -> tuple[WorkerSetup, SessionRules]:
        first = self.first
        assert first.server and self.settled
        # A suite may keep a database for each worker's id, so no two live sessions share one.
        taken = {session.rules.worker_number for session in self._live.values()}
        numbers = itertools.chain([key.slot], itertools.count(self.settled.slots))
        why_not_fork = ""
        if key.variables != first.worker.process.variables:
            why_not_fork = "it has other devices or threads than the first"
        elif rules.picks != first.picks:
            why_not_fork = "it imports other files than the first"
        rules = replace(
            rules,
            worker_number=next(number for number in numbers if number not in taken),
            is_reporting=rules.is_reporting and not key.is_for_trials,
            why_not_fork=why_not_fork,
        )
        setup = replace(setup, variables_of=lambda _: key.variables, start_by=first.server.fork)
        return setup, rules

    def _last_order(self, key: _SessionKey | None) -> Conclude:
        """A slot hands its part to the first session, which reports only when the run ends."""
        session = self._live[key]
        return Conclude(bool(key and session.has_served_run and session.rules.is_reporting))

    def _end(self, keys: Iterable[_SessionKey | None], order: Conclude | None) -> None:
        ending = {key: self._live[key] for key in keys if key in self._live}

        def have_ended() -> bool:
            live = [key for key in ending if self._live.get(key) is ending[key]]
            for key in live:
                if ending[key].is_listening:
                    ending[key].end(order or self._last_order(key))
            return not live

        self._pool.run(self, have_ended)

    def _after_failed_start(self, key: _SessionKey | None, session: Session) -> None:
        """A file whose import has ended the session costs only itself."""
        is_halted = any(isinstance(each, Halted) for each in session.complaints)
        has_attempts = self._losses < _ATTEMPTS - 1
        if session.worker.was_killed_by_others and has_attempts:
            lack = self._pool.monitor.memory_death(session.worker)
            self._pool.launcher.notify(f"the session is started again: {lack}")
            self._losses += 1
        elif session.stale:
            used = session.worker.process.layers
            layers = self._pool.launcher.layers_after(session.stale, used, "")
            self.setup = replace(self.setup, layers_of=lambda _: layers)
        elif session.importing and session.importing not in self.rules.broken and not is_halted:
            text = session.describe_ending(self._pool.monitor.memory_death(session.worker))
            broken = {**self.rules.broken, session.importing: text}
            self.rules = replace(self.rules, broken=broken)
        elif not (session.was_killed and has_attempts):
            self._failures[key] = session.failure()
        else:
            self._losses += 1
        if key is None and not self._cannot_start:
            self._open(None, self.picks if session.waits_for_picks else session.picks)
