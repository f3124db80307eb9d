"""Tells the lead session how the run goes, and takes its say in the end."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf

from testrunner import events
from testrunner.engine.run import Run
from testrunner.execution.lead import Lead
from testrunner.execution.probes import run_probes
from testrunner.execution.queue import Session, Work
from testrunner.model import ExitCode, Outcome, Result
from testrunner.protocol.from_worker import Said
from testrunner.protocol.places import Desk
from testrunner.protocol.with_lead import Conclude, Replay
from testrunner.reporting.layout import LEADS_LOG

_GATE = "the lead session"
_NO_TESTS = 5
_MOST_SHOWN = 50
_TIMES = re.compile(r"\d+\.\d+")


class Conclusion:
    """A consumer of the run's events."""

    def __init__(
        self, run: Run, lead: Lead, desk: Desk, counts: Callable[[int], bool] | None
    ) -> None:
        """If it takes until the end to know whether a unit `counts`, its reports wait for that."""
        self._run, self._lead, self._desk, self._counts = run, lead, desk, counts
        self._held: dict[int, Replay] = {}
        self._logs: dict[int, str] = {}
        self._failures: defaultdict[int, list[Result]] = defaultdict(list)
        self._excused: dict[str, str] = {}
        self._replays: dict[str, Mapping[str, Said] | None] = {}
        engine = run.engine
        is_narrowed = engine.request.include or engine.request.exclude or engine.settings.exclude
        self._is_whole = not (run.is_partial or engine.shard[1] > 1 or is_narrowed)

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit, log=log):
                self._logs[unit] = log
            case events.TestFinished(unit, _, result):
                is_expected = result.is_listed and result.outcome is Outcome.XFAILED
                if result.outcome.is_failure or is_expected:
                    self._failures[unit].append(result)
                self._is_whole &= not (result.outcome is Outcome.NOT_RUN or result.ending)
            case events.TestJudged(_, test_id, diagnosis, True) if diagnosis.verdict:
                self._excused[test_id] = diagnosis.verdict.value
            case events.UnitFinished(unit, error=error):
                self._is_whole &= event.complete and not error
                if log := self._logs.pop(unit, ""):
                    failures = tuple(self._failures.pop(unit, ()))
                    self._held[unit] = Replay(self._desk.relay(log), failures, bool(error))
                    if not self._counts:
                        self._lead.order(self._held.pop(unit))

    def conclude(self) -> None:
        run, lead = self._run, self._lead
        for unit in filter(self._counts, self._held):
            lead.order(self._held[unit])
        has_failed = run.exit_code not in (ExitCode.PASSED, ExitCode.NOTHING_SELECTED)
        lead.conclude(Conclude(True, has_failed, self._is_whole, self._excused))
        run.add_log(lead.log, LEADS_LOG)
        summary, gates = lead.summary, {_GATE: lead.trouble}
        for hook, said in lead.ended.said.items() if lead.ended else ():
            if self._is_per_file(hook, said):
                summary = f"{summary.replace(said.text, '')}\n{self._by_file(hook)}".strip()
            else:
                gates[hook] = said.objection and f"it {said.objection}"
        if lead.ended and not (has_failed or lead.trouble):
            if (code := lead.ended.exit_code) not in (0, _NO_TESTS):
                gates[_GATE] = f"all tests pass, but pytest exits with code {code}: see its summary"
            elif not code and run.exit_code is ExitCode.NOTHING_SELECTED:
                run.exit_code = ExitCode.PASSED
        if summary:
            run.emit(events.PluginOutput(summary))
        if run.engine.pool.interrupts.count:
            run.exit_code = ExitCode.INTERRUPTED
        elif run.exit_code is not ExitCode.USAGE:
            for gate in filter(gates.get, gates):
                run.fail(gate, gates[gate])

    def _is_per_file(self, hook: str, said: Said) -> bool:
        """Whether the hook needs what only a process that runs tests has.

        That shows when a worker's session ends otherwise if it is given nothing but its reports.
        """
        if said.takes_outputs:
            return False
        sessions = [(session, session.said.get(hook, Said())) for session in self._run.sessions]
        if said.objection:
            # What a worker has objected to as well is real, and may lie on the disk.
            content = [s for s, _ in sessions if s.has_passed]
            is_shared = any(own.objection for _, own in sessions)
            again = self._replayed(content[-1] if content and not is_shared else None, hook)
            is_per_file = bool(again and again.objection)
        else:
            others = (p for p in sessions if p[1].text and _gist(p[1]) != _gist(said))
            session, own = next(others, (None, said))
            again = self._replayed(session, hook)
            is_per_file = again is not None and _gist(again) != _gist(own)
        has_gathered = any(own.has_gathered for _, own in sessions) and not said.has_gathered
        if is_per_file or (has_gathered and len(sessions) > 1):
            self._run.engine.notify(
                f"{hook} uses what it gathers while tests run, so it has seen one file at a time; "
                "it sees the whole run if it gathers from reports, or by pytest_testnodedown"
            )
        return is_per_file

    def _replayed(self, session: Session | None, hook: str) -> Said | None:
        if session is None:
            return None
        if session.relay not in self._replays:
            work = Work(replace(session.unit, slot=None), replays=session)
            reports = run_probes(self._run.engine.pool, self._run.setup, [work], inf)
            self._replays[session.relay] = reports[0].said if reports else None
        said = self._replays[session.relay]
        return None if said is None else said.get(hook, Said())

    def _by_file(self, hook: str) -> str:
        pairs = ((s.unit.file, s.said.get(hook, Said()).text) for s in self._run.sessions)
        texts = [f"[{file}]\n{text}" for file, text in sorted(pairs) if text]
        more = [f"... and {len(texts) - _MOST_SHOWN} more, in the logs"] * (
            len(texts) > _MOST_SHOWN
        )
        return "\n".join(texts[:_MOST_SHOWN] + more)


def _gist(said: Said) -> str:
    return _TIMES.sub("", said.text)
