"""Runs each class or test in a fork (`--isolation`), made after collection and the wider set-up."""

import atexit
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pytest

from testrunner.events import Notice
from testrunner.metadata import Isolation
from testrunner.model.results import Ending
from testrunner.protocol.to_worker import Assignment
from testrunner.support.log_text import worker_output
from testrunner.worker.devices import backend
from testrunner.worker.process import fork_safety, huge_pages, measuring
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.uses import USES
from testrunner.worker.reset import teardowns
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.reset.streams import SeedingPlugin
from testrunner.worker.running.hidden_changes import HiddenChangesPlugin
from testrunner.worker.running.isolated_child import (
    INTERRUPT,
    Answer,
    Child,
    forward_stack_dumps,
    replay,
)
from testrunner.worker.running.recorder import RecorderPlugin
from testrunner.worker.running.wide_scopes import Inherited, WideScopes, wide_parameters
from testrunner.worker.selection.identity import id_of, outermost_class
from testrunner.worker.session import adapters
from testrunner.worker.session.plugins import has_end_hooks


@dataclass(eq=False)
class Isolator:
    _assignment: Assignment
    _channel: Channel
    _recorder: RecorderPlugin
    _state: StatePlugin
    _streams: SeedingPlugin
    _wide: WideScopes
    _hidden_changes: HiddenChangesPlugin | None
    _isolation_of: Callable[[pytest.Item], Isolation]

    def __post_init__(self) -> None:
        self._child: Child | None = None
        self._spare: Child | None = None  # The next test's child, forked while this test runs.
        self._exiting: Child | None = None
        self._obstacle = self._assignment.separation.why_not_fork
        self._is_checked = False  # Nothing has run here since forking was found to be safe.

    def run(self, items: Sequence[pytest.Item]) -> None:
        if refusal := adapters.refusal_of_isolation(items[0].config):
            raise pytest.UsageError(refusal)
        USES.note()  # Otherwise each child would note the same modules.
        self._streams.relay = self._assignment.workplace.generators
        groups = list(self._groups(items))
        if not self._obstacle:
            forward_stack_dumps(lambda: self._child, self._recorder.log)
            if len(groups) >= huge_pages.WORTHWHILE_FORKS:
                huge_pages.collapse()
        try:
            for group, next_group in pairwise([*groups, []]):
                self._run_group(group, next_group[0] if next_group else None)
        except KeyboardInterrupt:
            if self._child:
                self._child.signal(signal.SIGINT)
            raise
        finally:
            self._drop_spare()
            self._finish_child()
            self._streams.relay = None

    def _groups(self, items: Sequence[pytest.Item]) -> Iterator[list[pytest.Item]]:
        """Yield the runs of tests that share a process. Plain functions count as one class."""
        group: list[pytest.Item] = []
        parameters: dict[str, int] = {}
        for item in items:
            isolation = self._isolation_of(item)
            own = dict(wide_parameters(item)) if isolation is Isolation.CLASS else {}
            if group and not (
                isolation is Isolation.CLASS
                and self._isolation_of(group[0]) is Isolation.CLASS
                and outermost_class(item) is outermost_class(group[0])
                and all(parameters.get(name, value) == value for name, value in own.items())
            ):
                yield group
                group = []
                parameters = {}
            group.append(item)
            parameters.update(own)
        yield group

    def _run_group(self, group: list[pytest.Item], after: pytest.Item | None) -> None:
        session = group[0].session
        isolation = self._isolation_of(group[0])
        is_forked = isolation is not Isolation.FILE
        needs_new_worker = False
        for index, item in enumerate(group):
            following = group[index + 1] if index + 1 < len(group) else after
            with self._recorder.recording(item):
                if self._spare:
                    self._child = self._spare
                    self._spare = None
                if is_forked and self._child is None:
                    self._fork(group[index:], isolation)
                if is_forked and not self._run_in_child(item, following):
                    is_forked = False
                    needs_new_worker = True
                    self._report_obstacle(isolation)
                if not is_forked:
                    is_last = needs_new_worker and following is after
                    self._is_checked = False
                    session.config.hook.pytest_runtest_protocol(
                        item=item, nextitem=None if is_last else following
                    )
            if needs_new_worker and after and following is after:
                self._state.restart_worker(session, None)
            if session.shouldfail:
                raise session.Failed(session.shouldfail)
            if session.shouldstop:
                raise session.Interrupted(session.shouldstop)

    def _fork(self, items: list[pytest.Item], isolation: Isolation) -> None:
        for item in items:
            if self._wide.set_up(item, isolation):
                self._is_checked = False
        if not self._obstacle and not self._is_checked:
            self._obstacle = fork_safety.obstacle_in_worker()
            self._is_checked = True
        if not self._obstacle:
            self._child = self._new_child(items, isolation)

    def _new_child(self, items: list[pytest.Item], isolation: Isolation) -> Child:
        session = items[0].session
        finalisers = []

        def prepare() -> None:
            self._channel.adopt()
            atexit.register(measuring.save)
            atexit.register(USES.note)
            if self._assignment.relay:
                atexit.register(adapters.save_coverage, session.config)
            waiting = teardowns.pending(session, self._state.wide_fixtures)
            is_gated = has_end_hooks(session.config, self._assignment.conventions)
            if self._hidden_changes and self._assignment.relay:
                self._hidden_changes.watch_for_the_end(items, is_gated)
                is_gated = False  # Running the file again would not show it to those hooks.
            finalisers.append(Inherited(session, self._state).disown())
            self._state.is_child = True
            self._state.runs_one_test = isolation is Isolation.TEST
            self._state.tracker.catch_up()
            if self._hidden_changes:
                self._hidden_changes.isolate(session, waiting, is_gated)

        return Child(items, prepare, self._is_child_spent, lambda: finalisers[0]())

    def _is_child_spent(self, item: pytest.Item, has_passed: bool) -> bool:
        why_dead = None if has_passed else backend.why_dead(self._assignment.job.device_type)
        if why_dead:
            test = id_of(item, self._assignment.unit)
            self._channel.send(Notice(f"{test} {why_dead}, so a new process goes on"))
        return bool(self._state.poison or why_dead)

    def _can_fork_early(self, item: pytest.Item, following: pytest.Item) -> bool:
        """Whether nothing that happens here before its turn could matter to the following test."""
        return (
            self._state.tracker.is_quiet_between_tests
            and self._isolation_of(item) is Isolation.TEST
            and self._isolation_of(following) is Isolation.TEST
            and following.parent is item.parent
            and self._wide.is_ready(following, Isolation.TEST)
        )

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare.finish()
            self._spare = None

    def _run_in_child(self, item: pytest.Item, following: pytest.Item | None) -> bool:
        """Return False if no child can run the test."""
        if self._child is None:
            return False
        self._child.start_next()
        if following and self._can_fork_early(item, following):
            self._spare = self._new_child([following], Isolation.TEST)
        answer = self._child.answer()
        if answer and answer.obstacle:
            self._obstacle = fork_safety.LostDevice(answer.obstacle)
            self._drop_spare()
            self._finish_child()
            return False
        if answer:
            replay(answer, item)
        if answer and answer.is_done and self._spare:
            self._reap()
            self._exiting = self._child
            self._child = None
        elif answer is None or answer.is_spent:
            self._judge_exit(item, answer, self._finish_child())
            self._wide.tear_down(item, following)
        return True

    def _judge_exit(self, item: pytest.Item, answer: Answer | None, exit_code: int) -> None:
        if answer is None or exit_code:
            ending = Ending(exit_code, is_at_exit=answer is not None)
            output = worker_output(
                self._assignment.workplace.captures, self._assignment.log, self._recorder.log_offset
            )
            self._recorder.crashed(ending, output)
            # Discard the captured output, or it would be shown with the next test.
            if capture := item.config.pluginmanager.get_plugin("capturemanager"):
                capture.read_global_capture()
        elif answer.stop:
            if answer.stop == INTERRUPT:
                raise KeyboardInterrupt
            if not any(report.get("when") == "teardown" for report in answer.reports):
                pytest.exit(answer.stop, answer.exit_code)
            item.session.shouldstop = item.session.shouldstop or answer.stop

    def _reap(self) -> None:
        if self._exiting:
            self._exiting.finish()
            self._exiting = None

    def _finish_child(self) -> int:
        self._reap()
        exit_code = self._child.finish() if self._child else 0
        self._child = None
        return exit_code

    def _report_obstacle(self, isolation: Isolation) -> None:
        is_general = self._assignment.separation.why_not_fork or isinstance(
            self._obstacle, fork_safety.LostDevice
        )
        subject = "" if is_general else f" of {self._assignment.unit.file}"
        text = f"each {isolation}{subject} gets a fresh worker, not a fork: {self._obstacle}"
        self._channel.send(Notice(text))
