"""Ends a plain suite's session, whose hooks hear the results and may fail the run."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.engine.one_process import ForkVictims, run_in_one_process
from testrunner.engine.run import Run
from testrunner.execution.accounting.endings import PYTEST_NO_TESTS
from testrunner.execution.processes.session import Session
from testrunner.execution.processes.sessions import Sessions
from testrunner.ids import TestId
from testrunner.model.results import ExitCode, Outcome, Result
from testrunner.protocol.from_worker import Problem
from testrunner.protocol.with_session import Conclude, CoverageLeft, Relay
from testrunner.reporting.layout import COVERAGE, COVERAGE_DATA, SESSIONS_LOG

_ONCE_MORE = (
    "the tests run once more, in one process, since a hook or a tear-down at the session's end "
    "has to see what they leave behind"
)


class Conclusion:
    """Gathers from the run's events what the session has to hear at its end."""

    def __init__(self, run: Run, sessions: Sessions, counts: Callable[[int], bool] | None) -> None:
        """`counts` says whether a unit's results count, which a build knows only at its end."""
        self._run, self._sessions, self._counts = run, sessions, counts
        self._started: dict[int, events.UnitStarted] = {}
        self._relays: dict[int, Relay] = {}
        self._failures: defaultdict[int, list[Result]] = defaultdict(list)
        self._excused: dict[str, str] = {}
        self._survivors: dict[str, None] = {}  # These tests have left their process alive.
        self._victims = ForkVictims(run)
        self._has_lost_a_worker = self._is_cut_short = False
        engine = run.engine
        is_narrowed = (
            engine.request.selection.include
            or engine.request.selection.exclude
            or engine.settings.exclude
        )
        self._is_whole = not (run.is_partial or engine.shard[1] > 1 or is_narrowed)

    def __call__(self, event: events.Event) -> None:
        self._victims(event)
        match event:
            case events.UnitStarted(unit):
                self._started[unit] = event
            case events.TestFinished(unit, _, result):
                self._note(unit, result)
            case events.RunStopping():
                self._is_cut_short = True
            case events.TestJudged(_, test_id, diagnosis, True) if diagnosis.verdict:
                self._excused[test_id] = diagnosis.verdict.value
            case events.UnitFinished(unit, error=error):
                self._is_whole &= event.complete and not error
                failures = tuple(self._failures.pop(unit, ()))
                if (started := self._started.pop(unit, None)) and event.host:
                    self._relays[unit] = Relay(self._run.setup.relay_of(started.log), failures)

    def conclude(self, excuses_own_doing: bool, meanwhile: Callable[[], object] | None) -> None:
        """`meanwhile` is called while the session ends, which can take seconds."""
        run, sessions = self._run, self._sessions
        sessions.end_slots()
        own = set(run.setup.files)
        tests = [test for test in self._survivors if TestId.parse(test).file in own]
        has_seen_all = excuses_own_doing and self._victims.excuse(tests)
        has_failed = run.exit_code not in (ExitCode.PASSED, ExitCode.NOTHING_SELECTED)
        if tests and not has_seen_all and self._end_has_missed_state(has_failed):
            run.engine.notify(_ONCE_MORE)
            run_in_one_process(run.engine.pool, run.setup, tests)
        relays = tuple(
            relay
            for unit, relay in self._relays.items()
            if self._counts is None or self._counts(unit)
        )
        is_reported = sessions.rules.is_reporting
        order = Conclude(is_reported, relays, has_failed, self._is_whole, self._excused)
        session = sessions.conclude(order, meanwhile)
        run.add_log(sessions.first.worker.process.log, SESSIONS_LOG)
        mask_junit(run.engine)
        if session and session.coverage:
            self._keep_coverage(session.coverage)
        reason = objection(sessions, session, run.exit_code is ExitCode.FAILED)
        if summary := self._summary(session, has_failed):
            run.emit(events.PluginOutput(summary))
        if run.engine.pool.interrupts.is_interrupted:
            run.exit_code = ExitCode.INTERRUPTED
        elif run.engine.pool.interrupts.is_overdue:
            run.exit_code = ExitCode.FAILED
        elif run.exit_code is not ExitCode.USAGE and reason:
            run.fail(events.SESSION_GATE, reason)
        elif session and _passes_without_tests(session) and not has_failed:
            run.exit_code = ExitCode.PASSED

    def _summary(self, session: Session | None, has_failed: bool) -> str:
        """A session that has made way for trials is the only one whose hooks have seen the tests.

        Its word matters only in a run that has failed, as any other is repeated in one process.
        """
        summary = session.summary if session else ""
        earlier = self._sessions.first_hand
        if has_failed and earlier and earlier.summary not in summary:
            return f"{earlier.summary}\n{summary}".strip()
        return summary

    def _note(self, unit: int, result: Result) -> None:
        is_expected = result.is_listed and result.outcome is Outcome.XFAILED
        if result.outcome.is_failure or is_expected:
            self._failures[unit].append(result)
        self._has_lost_a_worker |= bool(result.ending)
        if result.outcome is Outcome.NOT_RUN or result.ending:
            self._is_whole = False
        elif started := self._started.get(unit):
            suffix = f"[{started.variant}]" if started.variant else ""
            self._survivors[result.id.removesuffix(suffix)] = None

    def _end_has_missed_state(self, has_failed: bool) -> bool:
        """Whether the session's end would judge the run without all that the tests have left."""
        sessions = self._sessions
        has_end_hooks = sessions.first.ordered and sessions.first.ordered.end_hooks
        is_lost = sessions.has_lost_state or self._has_lost_a_worker
        if self._is_cut_short:
            return False
        return self._run.is_hidden_from_session_end or bool(
            is_lost and has_end_hooks and not has_failed
        )

    def _keep_coverage(self, left: CoverageLeft) -> None:
        run = self._run
        run.emit(left.limit)
        run.engine.notify(
            f"merge holds the whole job to the coverage limit of {left.limit.least:g}"
        )
        (run.directory / COVERAGE).mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(left.data_file, run.directory / COVERAGE / COVERAGE_DATA)


def objection(sessions: Sessions, session: Session | None, has_failed: bool) -> str:
    """Returns why the session that has ended the run does not accept it, or an empty text."""
    if session is None:
        texts = [each.text for each in sessions.failure if isinstance(each, Problem)]
        if has_failed:
            return ""
        return "\n\n".join(texts) or "it has not got to its end"
    if problems := [*sessions.problems, *session.problems()]:
        return "\n\n".join(dict.fromkeys(problems))
    code = session.ended.exit_code if session.ended else 0
    if has_failed or code in (0, PYTEST_NO_TESTS):
        return ""
    return f"all tests pass, but pytest exits with code {code}: see its summary"


def mask_junit(engine: Engine) -> None:
    if engine.secrets and (path := engine.discovered.found.junit_xml):
        file = Path(os.path.expanduser(os.path.expandvars(path)))
        with suppress(FileNotFoundError):
            file.write_text(engine.secrets.mask(file.read_text("utf-8")), "utf-8")


def _passes_without_tests(session: Session) -> bool:
    """A plugin may turn pytest's exit code 5 into 0."""
    is_empty = session.ordered and not session.ordered.positions
    return bool(is_empty and session.ended and session.ended.exit_code == 0)
