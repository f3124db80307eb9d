"""Gives each worker its process: a fork of the session, or else the session's own.

A fork is dropped when its file is over. One that holds what later files would see is kept, and
goes on in its parent's place once the parent has served the trials of that file.
"""

import gc
import os
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import field
from functools import partial
from os import _exit
from pathlib import Path
from typing import Any, NoReturn

import pytest

from testrunner.events import Notice
from testrunner.model.units import Check
from testrunner.protocol.from_worker import (
    ChangeHidden,
    Explanation,
    LeftState,
    Problem,
)
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Declined, Exited, Forked, WorkerKept
from testrunner.support.records import frozen
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current
from testrunner.worker.process import children, descriptors, fork_safety, measuring
from testrunner.worker.process.fork import Fork
from testrunner.worker.process.forking import Server, flush
from testrunner.worker.process.lifetime import ExitHandlers, outlive_parent, without_interrupts
from testrunner.worker.process.uses import USES
from testrunner.worker.running import relay
from testrunner.worker.running.holdings import Held, Holdings
from testrunner.worker.running.stops import catching_stops
from testrunner.worker.running.wide_scopes import Inherited, outlasting
from testrunner.worker.running.worker import OUTCOMES, Worker
from testrunner.worker.session import adapters, ending, plugins
from testrunner.worker.session.lasting_fixtures import LastingFixtures
from testrunner.worker.session.problems import ProblemsPlugin


@frozen
class _ForkResult:
    """The last message of a fork to its parent."""

    obstacle: str = ""  # If set, the fork has run nothing, since forking has broken this.
    is_kept: bool = False
    # A trial in the parent would set up again a fixture that is live in the fork.
    is_tainted: bool = False
    # The hooks that have heard the fork's reports have gathered nothing from them.
    is_heard: bool = False
    tests_failed: int = 0
    generators: dict[str, Any] = field(default_factory=dict)


class SessionForker:
    def __init__(
        self,
        current: Current,
        worker: Worker,
        problems: ProblemsPlugin,
        session: pytest.Session,
        server: Server,
    ) -> None:
        self.session, self.server = session, server
        self.worker_number: int | None = None  # With several workers, this slot's number.
        self.heard: set[str] = set()  # The relays whose reports this process's hooks have had.
        self._current, self._worker, self._problems = current, worker, problems
        self._wants_passes = bool(worker.judges.names) or ending.wants_passes(session.config)
        self._first_pid = os.getpid()
        self._kept_fork: Fork | None = None
        self._generators: dict[str, Any] = {}  # The random states, as the last fork has left them.
        self._fixtures = LastingFixtures(current, worker, session)
        rules = current.start.startup.session
        # Covered lines count until a trial has run in this process.
        self._counts_coverage = bool(rules and rules.is_reporting)
        self._exit_handlers: ExitHandlers | None = None
        self._lasting_obstacle = current.start.separation.why_not_fork or ""
        if not self._lasting_obstacle and fork_safety.is_pid_kept(current.start.rootdir):
            self._lasting_obstacle = "a module of the project keeps its process's id"

    def obstacle(self) -> str:
        """Why a fork of this process would be unlike it. It is empty if forking is safe."""
        # With a kept fork, nothing has run here since that was made.
        if self._lasting_obstacle or self._kept_fork:
            return self._lasting_obstacle
        if children.may_have_running_programs() and not self.server.has_workers:
            return "a program that it has started is running"
        return fork_safety.obstacle_in_session(self._own_files()) or ""

    def freeze(self) -> None:
        """Keeps the garbage collector from what pytest has collected, which stays to the end.

        A pass over it can take as long as the tests, since each fork has write-protected its pages.
        """
        if not self.obstacle():
            gc.collect()
            gc.freeze()

    def prepare_slots(self) -> None:
        """Does once, before the slots are forked, what each of them would have to do."""
        self._worker.prepare(self.session, [])
        descriptors.flush_files(self._own_files())

    def become_slot(self, number: int, server: Server) -> None:
        """Makes this fork of the first session a slot."""
        self._exit_handlers = ExitHandlers()
        self.worker_number = number
        self.server = server

    def serve(self, rules: Assignment) -> None:
        """Runs one assignment. It returns in whichever process is to take the next order."""
        is_trial = not (rules.relay or rules.separation.is_in_place)
        is_after_tests = rules.task is Task.RUN and self._fixtures.last
        if is_trial and is_after_tests and (reason := self.obstacle()):
            self.server.reply(Declined(rules.workplace.path, reason))
            return
        self._current.move_to(rules)
        self.server.reply(Forked(rules.workplace.path, os.getpid(), is_in_place=True))
        USES.begin(rules, rules.unit.files)
        measuring.keep_lines(bool(rules.relay))
        announcement = self._worker.announce()
        items = announcement.items if rules.task is Task.RUN else []
        if rules.separation.is_in_place:
            items.sort(key=self._worker.selector.collection.positions.__getitem__)
        exit_code = 0
        if items:
            self._worker.prepare(self.session, items)
            if rules.relay or rules.separation.is_in_place:
                exit_code = self._set_up(items)
        if exit_code or not items:
            self._end(exit_code)
            self.server.reply(WorkerKept(rules.workplace.path))
            return
        reason = self._why_in_place(items)
        if not reason:
            reason = self._run_in_fork(items, announcement.has_more)
        if reason:
            self._run_in_place(items, reason)

    def hand_over(self) -> NoReturn:
        """Ends this process, so that the kept fork goes on as the session."""
        assert self._kept_fork
        self._kept_fork.send(self.server.unread)
        _exit(0)

    def tear_down(self) -> list[Problem]:
        """Tears down all that is left at the session's end.

        Returns what has gone wrong in that, and in earlier tear-downs.
        """
        measuring.keep_lines(self._counts_coverage)
        config = self.session.config
        has_own_hooks = plugins.hooks_of_the_project(config, plugins.AT_THE_END)
        if has_own_hooks or self._fixtures.have_tear_downs():
            gc.unfreeze()  # What they drop may warn as it is freed, which can fail the session.
        problems = self._fixtures.tear_down()
        if self._exit_handlers:  # It is a forked slot, which does not get to pytest's own end.
            problems += self._collect_garbage()
        if self._fixtures.last and plugins.end_hooks(config):
            self._worker.state.show_all_leaks()
        if os.getpid() != self._first_pid and internals.has_made_temporary_paths(config):
            # pytest leaves this to the process that has made it, and else keeps the directory.
            Path(internals.temporary_paths(config).getbasetemp(), ".lock").unlink(missing_ok=True)
        return problems

    def leave(self) -> NoReturn:
        """Ends a slot that is a fork of the first session, with only its own exit handlers."""
        assert self._exit_handlers
        self._exit_handlers.run_newer(self._save_before_exit)

    def _set_up(self, items: list[pytest.Item]) -> int:
        """Sets up what outlasts the file. Returns pytest's exit code if that ends the session."""
        if self._worker.streams:
            self._worker.streams.put_states(self._generators)
            self._generators = {}
        return self._fixtures.set_up(items, may_fork=not self._lasting_obstacle)

    def _why_in_place(self, items: list[pytest.Item]) -> str:
        rules = self._current.assignment
        if rules.separation.is_in_place:
            return "the session's end has to see them"
        worker = self._worker
        if rules.relay and not worker.wide.share_wide_parameters(items, worker.state.wide_fixtures):
            return "it needs several parameters of a fixture that outlasts it"
        return self.obstacle()

    def _run_in_place(self, items: list[pytest.Item], reason: str) -> None:
        current, rules = self._current, self._current.assignment
        if rules.relay and self._lasting_obstacle and not rules.separation.always_drops:
            current.channel.send(Notice(f"files share a process, since {reason}"))
        elif rules.relay:
            text = f"{rules.unit.file} runs in the session's own process, since {reason}"
            current.channel.send(Explanation(text))
        self.server.reply(Forked(rules.workplace.path, os.getpid(), is_in_place=True))
        self._fixtures.note_last(items)
        current.has_run_in_place = True
        if self._counts_coverage and not rules.relay:
            measuring.save_for_the_last_time()
            self._counts_coverage = False
        is_first_hand = bool(rules.relay or rules.separation.is_in_place)
        with self._worker.watching(self.session):
            exit_code = self._run(items, outlasts=is_first_hand)
        if rules.probe and rules.probe.victim:
            # The trial has unfrozen all objects, and nothing that it leaves counts at the end.
            gc.freeze()
        if rules.relay:
            self.heard.add(rules.relay)
        self._end(exit_code)
        is_dropped = rules.separation.always_drops and bool(rules.relay)
        kept = WorkerKept(
            rules.workplace.path,
            has_run_tests=True,
            is_spent=current.is_unfit or not is_first_hand or is_dropped,
            is_tainted=bool(self._worker.failures),
        )
        self.server.reply(kept)

    def _run_in_fork(self, items: list[pytest.Item], has_more: bool) -> str:
        """Runs the tests in a fork, or returns why that cannot be done.

        A kept fork that has taken its parent's place returns from here too.
        """
        workplace = self._current.assignment.workplace.path
        descriptors.flush_files(self._own_files())
        self._worker.state.find_containers()
        fork = Fork()
        if fork.is_child:
            with fork.ending_on_error():
                self._work_as_fork(fork, items, has_more)
            return ""
        self._problems.warnings = 0
        self.server.reply(Forked(workplace, fork.pid))
        with without_interrupts():
            received = fork.receive()
            result = _ForkResult(**received) if received else _ForkResult()
            exit_code = None if result.is_kept else fork.finish()
        if result.obstacle:
            self._lasting_obstacle = result.obstacle
        elif exit_code is None:
            self._kept_fork = fork
            self.server.reply(
                WorkerKept(workplace, has_run_tests=True, is_tainted=result.is_tainted)
            )
        else:
            if received and self._current.assignment.relay:
                self._adopt_result(result)
            self.server.reply(Exited(workplace, exit_code))
        return result.obstacle

    def _adopt_result(self, result: _ForkResult) -> None:
        self._generators = result.generators
        self.session.testsfailed = result.tests_failed
        if result.is_heard:
            self.heard.add(self._current.assignment.relay)

    def _work_as_fork(self, fork: Fork, items: list[pytest.Item], has_more: bool) -> None:
        current, rules, worker = self._current, self._current.assignment, self._worker
        if obstacle := fork_safety.broken_device():
            fork.send(vars(_ForkResult(obstacle=relay.plain(obstacle))))
            _exit(0)
        if not rules.has_terminal:
            os.setpgid(0, 0)  # With `os.setsid`, a test could not call `os.setpgrp`.
        current.become_worker()
        if self._kept_fork:
            self._kept_fork.close()
        connection = self._connection_identity()
        inherited = Inherited(self.session, worker.state)
        held = Held()
        with worker.watching(self.session):
            if rules.relay:
                is_in_slot = self.worker_number is not None and not rules.separation.always_drops
                holdings = Holdings(worker.state, items, has_more, is_in_slot)
                exit_code = self._run(items, outlasts=True)
                held = holdings.compare()
                is_connected = connection == self._connection_identity()
                if held.reason and is_connected and fork.is_connected and self._may_keep():
                    self._become_kept_fork(fork, held, exit_code, bool(holdings.new_fixtures))
                    return
                finalise = inherited.disown()
            else:
                finalise = inherited.disown()
                worker.tear_down(self.session, items[0])
                exit_code = self._run(items, outlasts=False)
            self._end_fork(finalise)
        if held.has_left_state:
            current.channel.send(LeftState())
        if held.is_read_by_hooks or held.is_read_by_tear_downs:
            current.channel.send(ChangeHidden(Check.SESSION, held.reason))
        self._end(exit_code)
        states = worker.streams.states() if worker.streams and rules.relay else {}
        if fork.is_connected:
            result = _ForkResult(
                is_heard=not held.reason, tests_failed=self.session.testsfailed, generators=states
            )
            fork.send(vars(result))
        worker.state.show_all_leaks()
        fork.leave(self._save_before_exit)

    @property
    def _awaits_trials(self) -> bool:
        return bool(self._worker.failures and self._current.assignment.has_verdicts)

    def _may_keep(self) -> bool:
        if self._current.assignment.separation.always_drops or self._current.is_unfit:
            return False
        # A slot goes on before the verdict, and as under xdist no file may count on another.
        return self.worker_number is None or not self._awaits_trials

    def _become_kept_fork(
        self, fork: Fork, held: Held, exit_code: int, has_new_fixtures: bool
    ) -> None:
        """Ends the assignment, and waits until the parent hands the session over."""
        channel, rules = self._current.channel, self._current.assignment
        channel.send(Explanation(f"the process of {rules.unit.file} goes on, since {held.reason}"))
        for problem in self._collect_garbage():
            channel.send(problem)
        if held.is_read_by_hooks and self.worker_number is not None:
            channel.send(ChangeHidden(Check.SESSION, held.reason))
        self._end(exit_code)
        self.heard.add(rules.relay)
        USES.go_on()
        outlive_parent()
        fork.send(
            vars(_ForkResult(is_kept=True, is_tainted=has_new_fixtures and self._awaits_trials))
        )
        with without_interrupts():
            unread = fork.receive()
        if unread is None:
            _exit(1)
        fork.take_over()
        if self.worker_number is None:
            gc.unfreeze()  # pytest's end frees the older objects that its tests have dropped.
        self.server.unread = unread

    def _end_fork(self, finalise: Callable[[], object]) -> None:
        """Ends a fork that is dropped. What would fail at pytest's end is an error of the file."""
        problems = self._worker.tear_down(self.session, None)
        for problem in problems + _problems_of(finalise) + self._collect_garbage():
            self._current.channel.send(problem)

    def _collect_garbage(self) -> list[Problem]:
        """Collects garbage as pytest's end does, where a finaliser can fail the run."""
        gc.collect()
        return _problems_of(partial(internals.raise_stray_errors, self.session.config))

    def _save_before_exit(self) -> None:
        measuring.save()
        if self._current.assignment.relay or self._current.assignment.task is Task.HOST:
            adapters.save_coverage(self.session.config)
        descriptors.flush_files(self._own_files())

    def _run(self, items: list[pytest.Item], outlasts: bool) -> int:
        """Returns the exit code that pytest would have for just these tests."""
        session, rules, config = self.session, self._current.assignment, self.session.config
        positions = self._worker.selector.collection.positions
        after = positions.get(items[-1], len(session.items)) + 1
        following = session.items[after] if outlasts and after < len(session.items) else None
        if following in items:
            following = None
        plugin = None
        if rules.relay:
            for_merge = self._current.channel if self._worker.judges.names else None
            plugin = relay.RelayPlugin(rules, self.worker_number, self._wants_passes, for_merge)
        failed_before = session.testsfailed
        wide_scopes = outlasting(items[-1], following) if outlasts else nullcontext()
        stops = catching_stops(self._current, session)
        with stops as stop, relay.muted(config, self._is_muted), wide_scopes:
            try:
                self._worker.run(items, following, plugin)
            finally:
                for problem in self._worker.tear_down(session, None):
                    self._current.channel.send(problem)
        # A hook may count a failure that no report shows.
        is_counted = session.testsfailed - failed_before > self._worker.failed_reports
        if stop.exit_code:
            return stop.exit_code
        return 1 if self._worker.failures or is_counted else 0

    def _is_muted(self, hook: Any) -> bool:
        """No hook of the suite's hears of a trial. In a slot, as in xdist's workers, all hear."""
        is_foreign = plugins.is_of_others(hook)
        if is_foreign and not self._current.assignment.relay:
            return True
        if is_foreign and self.worker_number is not None:
            return False
        return not ending.hears_at_once(self.session.config, hook)

    def _end(self, exit_code: int) -> None:
        USES.end()
        flush()
        self._current.channel.send(self._problems.ending(int(exit_code)))

    def _own_files(self) -> set[descriptors.Identity | None]:
        connection = self._connection_identity()
        return {*self._current.own_files(), connection}

    def _connection_identity(self) -> descriptors.Identity | None:
        return descriptors.identity_of(self.server.connection.fileno())


def _problems_of(action: Callable[[], object]) -> list[Problem]:
    try:
        action()
    except OUTCOMES as error:
        return [Problem("".join(traceback.format_exception(error)).rstrip())]
    return []
