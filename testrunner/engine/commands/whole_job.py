"""Shows what a job's shards have reported to one pytest session, whose hooks judge the whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner import events
from testrunner.engine.conclusion import mask_junit, objection
from testrunner.engine.one_process import run_in_one_process
from testrunner.engine.request import Request
from testrunner.engine.restored_settings import as_recorded
from testrunner.engine.startup import open_engine
from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result
from testrunner.protocol.from_worker import Problem
from testrunner.protocol.with_session import Conclude, Relay
from testrunner.reporting.merging import Shard
from testrunner.reporting.option_values import options_in
from testrunner.reporting.recorded import RecordedRun
from testrunner.reporting.trust import trusted_arguments
from testrunner.support.codec import to_json
from testrunner.support.records import frozen
from testrunner.support.source.working_tree import commit_of
from testrunner.support.wording import first_few, matches_any

# They steer only what pytest and its plugins write, so no verdict depends on them.
_ONLY_OUTPUT = (
    "--basetemp", "--capture", "--cov*", "--html", "--junit*", "--log-file*", "--report-log", "-s",
)  # fmt: skip
_ADVICE = (
    "merge in a checkout of that commit, where the tests can be collected; or give --no-session"
)


@dataclass
class _Share:
    """Holds what one shard has left for the session."""

    path: Path  # This file has the shard's `Relayed` events.
    failures: list[Result] = field(default_factory=list)  # Excused and expected ones count too.
    tests: list[str] = field(default_factory=list)


@frozen
class _Verdict:
    objection: str
    summary: str


class WholeJob:
    def __init__(self, request: Request, scratch: Path, emit: events.Consumer) -> None:
        self._request, self._scratch, self._emit = request, scratch, emit
        self._shares: dict[str, _Share] = {}
        self._excused: dict[str, str] = {}
        self._judges: dict[str, None] = {}
        self._gates: dict[str, None] = {}
        self._is_fed = False  # Tests have changed an object that a judge reads.
        self._files: dict[str, None] = {}  # The shards' sessions have collected these.
        self._files_with_tests: set[str] = set()  # These must have tests here too.
        self._first: Shard | None = None

    def listening_to(self, shard: Shard) -> Shard:
        self._first = self._first or shard
        share = self._shares[shard.name] = _Share(self._scratch / f"{len(self._shares)}.jsonl")
        return replace(shard, stream=self._heard(shard.stream, share))

    def judge(self, objections: dict[str, str]) -> str:
        """Returns why the job is not accepted. Removes the shards' objections that do not stand."""
        if not self._judges:
            return ""
        try:
            return self._judge(objections)
        except UsageError as error:
            if self._gates:
                return f"{self._listed(self._gates)} could not judge the job: {error}\n{_ADVICE}"
            self._notify(f"{self._listed(self._judges)} saw only each shard's part: {error}")
            return ""

    def _judge(self, objections: dict[str, str]) -> str:
        everything = list(self._shares.values())
        if self._is_fed:
            return self._in_one_process(objections, "reads what the tests leave behind")
        verdict = self._ask(everything)
        if verdict.objection and not objections:
            # If it also objects to a part that it has accepted, it misses more than reports.
            first = next((share for share in everything if share.tests), everything[0])
            if self._ask([first], is_trial=True).objection:
                if self._gates:
                    return self._in_one_process(objections, "needs more than pytest's reports")
                raise UsageError("it needs more than pytest's reports")
        if verdict.objection:
            return self._announced(verdict)
        for name in list(objections):
            # If the reports alone bring the objection about, it was only to seeing a part.
            if self._ask([self._shares[name]], is_trial=True).objection == objections[name]:
                self._notify(f"the session did not accept {name} alone, but accepts the whole job")
                del objections[name]
        return self._announced(verdict)

    def _in_one_process(self, objections: dict[str, str], why: str) -> str:
        hooks = self._listed(self._gates or self._judges)
        self._notify(
            f"the tests run once more, in one process, since {hooks} {why}; "
            "--no-session leaves it at each shard's own verdict"
        )
        verdict = self._ask(list(self._shares.values()), runs_tests=True)
        if not verdict.objection:
            objections.clear()
        return self._announced(verdict)

    def _announced(self, verdict: _Verdict) -> str:
        if verdict.summary:
            self._emit(events.PluginOutput(verdict.summary))
        return verdict.objection

    def _ask(
        self, shares: Sequence[_Share], runs_tests: bool = False, is_trial: bool = False
    ) -> _Verdict:
        assert self._first
        started = self._first.started
        self._require_arguments(started)
        run = RecordedRun(Path(self._first.name), started)
        request = self._request.stating(jobs=1).with_mode(
            is_for_merge=True, detects_devices=runs_tests, is_reported=True, reads_durations=False
        )
        if is_trial:  # A trial must not overwrite the report on the whole job.
            request = request.with_output(junitxml=str(self._scratch / "junit.xml"))
        with (
            as_recorded(request, run, self._files) as request,
            open_engine(
                replace(request, notes=()).with_running(dist=None), holds_notes=True
            ) as engine,
        ):
            theirs, ours = started.recipe.machine.get("commit"), commit_of(engine.project.home)
            if theirs and ours and theirs != ours:
                raise UsageError(f"it ran at {theirs[:12]}, and this checkout is at {ours[:12]}")
            sessions = engine.sessions
            if not (sessions and sessions.await_order()):
                problems = sessions.failure if sessions else ()
                texts = (each.text for each in problems if isinstance(each, Problem))
                raise UsageError(next(texts, "the suite cannot be collected here"))
            found = sessions.first.ordered.positions if sessions.first.ordered else {}
            if missing := sorted(self._files_with_tests - found.keys()):
                raise UsageError(f"no tests are collected here from {first_few(missing, 3)}")
            if runs_tests:
                tests = [test for share in shares for test in share.tests]
                run_in_one_process(engine.pool, engine.setup, tests)
            relays = tuple(Relay(str(s.path), tuple(s.failures), is_recorded=True) for s in shares)
            session = sessions.conclude(Conclude(True, relays, excused=self._excused), None)
            if engine.pool.interrupts.count:
                raise KeyboardInterrupt
            mask_junit(engine)
            mask = engine.secrets.mask
            reason = objection(sessions, session, has_failed=False)
            return _Verdict(mask(reason), mask(session.summary if session else ""))

    def _require_arguments(self, started: events.RunStarted) -> None:
        """A report does not hold all values, and those that could name code are not taken."""
        given = dict(options_in(self._request.pytest_args))
        others = dict(options_in(trusted_arguments(started.recipe.pytest_args)[1]))
        lacking = [n for n in others if n not in given and not matches_any(n, _ONLY_OUTPUT)]
        if lacking:
            raise UsageError(f"the shards had {', '.join(lacking)}; give that to merge after --")

    def _heard(self, stream: Iterator[events.Event], share: _Share) -> Iterator[events.Event]:
        with open(share.path, "w", encoding="utf-8") as file:
            for event in stream:
                match event:
                    case events.SuiteCollected(_, judges, gates):
                        self._judges.update(dict.fromkeys(judges))
                        self._gates.update(dict.fromkeys(gates))
                    case events.GateFed():
                        self._is_fed = True
                    case events.Relayed(id=test_id, reports=reports):
                        file.write(to_json(event) + "\n")
                        if reports:
                            share.tests.append(test_id)
                            self._files_with_tests.add(TestId.parse(test_id).file)
                    case events.UnitFinished() if event.host:
                        self._files[event.file] = None
                    case events.TestFinished(result=result):
                        is_expected = result.is_listed and result.outcome is Outcome.XFAILED
                        if result.outcome.is_failure or is_expected:
                            share.failures.append(result)
                    case events.TestJudged(_, test_id, found, True) if found.verdict:
                        self._excused[test_id] = found.verdict.value
                yield event

    def _notify(self, text: str) -> None:
        self._emit(events.Notice(text))

    @staticmethod
    def _listed(names: dict[str, None]) -> str:
        return " and ".join(names)
