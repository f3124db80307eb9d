"""The end of the console's report: failures that were excused, and then those that stand."""

import json
from collections import Counter

from testrunner import events
from testrunner.model import Outcome, Result, Verdict
from testrunner.reporting.diagnoses import explanation, since
from testrunner.reporting.output import Output
from testrunner.reporting.spool import Key, Spool

_CRASHES = "crashes and timeouts that did not recur"


class Failures:
    def __init__(self) -> None:
        self._blocks = Spool()
        self._headlines: dict[Key, tuple[Outcome, str]] = {}
        self._tallied: dict[Key, Outcome] = {}
        self._judged: dict[Key, events.TestJudged] = {}
        self._history: dict[str, str] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._headlines

    def add(self, unit: int, result: Result, command: str, is_first_attempt: bool = True) -> None:
        if is_first_attempt:
            self._tallied[unit, result.id] = result.outcome
        self._headlines[unit, result.id] = (result.outcome, result.machine or result.message)
        title = f"{result.outcome.value.upper()} {result.id}"
        machine = f"\n\nThe machine's doing: {result.machine}" if result.machine else ""
        self._blocks.add(json.dumps([title, result.detail + machine, command]), (unit, result.id))

    def add_error(self, file: str, error: str, command: str) -> None:
        self._blocks.add(json.dumps([f"ERROR {file}", error, command]))

    def add_history(self, last: events.LastPassed, commit: str) -> None:
        self._history[last.id] = since(last, commit)

    def judge(self, judged: events.TestJudged) -> None:
        self._judged[judged.unit, judged.id] = judged

    def excused_outcomes(self) -> Counter[Outcome]:
        excused = (key for key, judged in self._judged.items() if judged.is_excused)
        return Counter(self._tallied[key] for key in excused if key in self._tallied)

    def verdicts(self, excused: bool) -> Counter[str]:
        chosen = (j.diagnosis.verdict for j in self._judged.values() if j.is_excused is excused)
        return Counter(verdict.value for verdict in chosen if verdict)

    def print(self, output: Output) -> None:
        self._print_excused(output)
        for key, block in self._blocks.drain():
            judged = self._judged.get(key)
            if judged and judged.is_excused:
                continue
            title, detail, command = json.loads(block)
            output.line(label=f"\n===== {title} =====", colour="red")
            output.line(detail)
            output.line()
            for line in explanation(judged) if judged else ():
                output.line(line)
            if key[1] in self._history:
                output.line(self._history[key[1]])
            # Alone, it would pass.
            if command and not (judged and judged.diagnosis.verdict is Verdict.ORDER_DEPENDENT):
                output.line(command, label="To rerun: ")

    def _print_excused(self, output: Output) -> None:
        groups: dict[str, list[tuple[str, events.TestJudged]]] = {}
        for key, judged in self._judged.items():
            if judged.is_excused and (verdict := judged.diagnosis.verdict):
                outcome, message = self._headlines[key]
                is_crash = verdict is Verdict.FLAKY and outcome is not Outcome.FAILED
                group = _CRASHES if is_crash else f"{verdict.value} tests"
                groups.setdefault(group, []).append((message, judged))
        for group, members in groups.items():
            output.line(label=f"\n{group.capitalize()} (not failing the run)", colour="yellow")
            for message, judged in members:
                output.line(f"  {judged.id} - {message}")
                for line in explanation(judged):
                    output.line(f"    {line}")
