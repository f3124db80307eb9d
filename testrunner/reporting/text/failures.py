"""The end of the console's report: failures that were excused, and then those that stand."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from testrunner import events
from testrunner.model.results import Outcome, Result
from testrunner.model.verdicts import Verdict
from testrunner.reporting.text.diagnoses import explanation, in_brief, since
from testrunner.reporting.text.output import Output
from testrunner.reporting.text.recap import StandingFailure
from testrunner.support.disk.spool import Key, Spool
from testrunner.support.wording import counted, error_line

_CRASHES = "crashes and timeouts that did not recur"
_OWN_DOING = "tests that fail here and pass under plain pytest"
_SMALLEST_GROUP = 4  # Applies to failures that are only alike, with no culprit in common.
_MOST_NAMED = 10


class Failures:
    def __init__(self, shows_all: bool) -> None:
        """Failures with one cause share one traceback, unless `shows_all` is set."""
        self._shows_all = shows_all
        self._blocks = Spool()
        self._headlines: dict[Key, Result] = {}  # The results without their tracebacks.
        self._tallied: dict[Key, Outcome] = {}
        self._judged: dict[Key, events.TestJudged] = {}
        self._history: dict[str, str] = {}
        self._has_errors = False

    def __contains__(self, key: Key) -> bool:
        return key in self._headlines

    def add(self, unit: int, result: Result, command: str, is_first_attempt: bool = True) -> None:
        if is_first_attempt:
            self._tallied[unit, result.id] = result.outcome
        message = result.machine or result.message
        self._headlines[unit, result.id] = replace(result, message=message, detail="")
        machine = f"\n\nThe machine's doing: {result.machine}" if result.machine else ""
        self._blocks.add(
            json.dumps([result.id, result.detail + machine, command]), (unit, result.id)
        )

    def add_error(self, file: str, error: str, command: str) -> None:
        self._has_errors = True
        self._blocks.add(json.dumps([file, error, command]))

    def do_any_stand(self) -> bool:
        return self._has_errors or bool(self._headlines.keys() - self._excused())

    def add_history(self, last: events.LastPassed, commit: str) -> None:
        self._history[last.id] = since(last, commit)

    def judge(self, judged: events.TestJudged) -> None:
        self._judged[judged.unit, judged.id] = judged

    def excused_outcomes(self) -> Counter[Outcome]:
        return Counter(self._tallied[key] for key in self._excused() if key in self._tallied)

    def verdicts(self, excused: bool) -> Counter[str]:
        chosen = (j.diagnosis.verdict for j in self._judged.values() if j.is_excused is excused)
        return Counter(verdict.value for verdict in chosen if verdict)

    def print(self, output: Output) -> list[StandingFailure]:
        """Print the excused failures and then those that stand. Return the latter."""
        self._print_excused(output)
        excused = set(self._excused())
        standing = []
        groups = self._grouped(key for key in self._headlines if key not in excused)
        for key, block in self._blocks.drain():
            subject, detail, command = json.loads(block)
            if key in groups:
                standing.append(self._print_failure(output, key, groups[key], detail, command))
            elif key not in self._headlines:
                output.line(label=f"\n===== ERROR {subject} =====", colour="red")
                output.line(f"{detail}\n" if command else detail)
                _print_rerun(output, command)
                standing.append(StandingFailure(subject, error_line(detail), command=command))
        return standing

    def _print_failure(
        self, output: Output, key: Key, others: list[Key], detail: str, command: str
    ) -> StandingFailure:
        result, judged = self._headlines[key], self._judged.get(key)
        more = f", and {len(others)} more like it" if others else ""
        title = f"{result.outcome.value.upper()} {result.id}{more}"
        output.line(label=f"\n===== {title} =====", colour="red")
        output.line(f"{detail}\n")
        for line in (*(explanation(judged) if judged else ()), *self._named(others, key)):
            output.line(line)
        if result.id in self._history:
            output.line(self._history[result.id])
        if judged and judged.diagnosis.is_renamed:
            output.line("Its id changes with each collection, so all its parameters are run.")
            command = judged.command
        if judged and judged.diagnosis.verdict is Verdict.ORDER_DEPENDENT:
            command = judged.command  # Alone, it would pass.
        else:
            _print_rerun(output, command)
        why = in_brief(judged.diagnosis) if judged else ()
        return StandingFailure(result.id, result.message, why, command, 1 + len(others))

    def _excused(self) -> list[Key]:
        return [key for key, judged in self._judged.items() if judged.is_excused]

    def _print_excused(self, output: Output) -> None:
        sections: dict[str, list[Key]] = defaultdict(list)
        for key in self._excused():
            diagnosis = self._judged[key].diagnosis
            if diagnosis.is_own_doing:
                sections[_OWN_DOING].append(key)
            elif verdict := diagnosis.verdict:
                has_failed = self._headlines[key].outcome is Outcome.FAILED
                is_crash = verdict is Verdict.FLAKY and not has_failed
                sections[_CRASHES if is_crash else f"{verdict.value} tests"].append(key)
        for title, keys in sections.items():
            output.line(label=f"\n{title.capitalize()} (not failing the run)", colour="yellow")
            for key, others in self._grouped(keys).items():
                output.line(f"  {key[1]} - {self._headlines[key].message}")
                for line in (*explanation(self._judged[key]), *self._named(others, key)):
                    output.line(f"    {line}")

    def _grouped(self, keys: Iterable[Key]) -> dict[Key, list[Key]]:
        """Map the first failure of each group to the others.

        Failures are grouped by culprit, then by operator, line and error. Each of those methods
        returns what a group has in common, or None for a failure that it cannot group.
        """
        rest = sorted(keys, key=self._is_unexamined)
        if self._shows_all:
            return {key: [] for key in rest}
        groups = {}
        for common, smallest in (
            (self._culprits, 2),
            (self._operator, 2),
            (self._line, _SMALLEST_GROUP),
            (self._error, _SMALLEST_GROUP),
        ):
            members: dict[Hashable, list[Key]] = defaultdict(list)
            for key in rest:
                members[common(key) or key].append(key)
            rest = []
            for group in members.values():
                if len(group) >= smallest:
                    groups[group[0]] = group[1:]
                else:
                    rest += group
        return {**groups, **{key: [] for key in rest}}

    def _is_unexamined(self, key: Key) -> bool:
        diagnosis = self._judged[key].diagnosis if key in self._judged else None
        return not diagnosis or diagnosis.is_cut_short or bool(diagnosis.shared_with)

    def _culprits(self, key: Key) -> Hashable:
        found = self._judged[key].diagnosis if key in self._judged else None
        if found and (found.culprits or found.cause):
            return found.culprits, found.cause
        return None

    def _operator(self, key: Key) -> Hashable:
        if self._culprits(key):
            return None
        return self._headlines[key].missing or None

    def _line(self, key: Key) -> Hashable:
        headline = self._headlines[key]
        if not headline.place or headline.missing or self._culprits(key):
            return None
        return headline.place, self._verdict(key)

    def _error(self, key: Key) -> Hashable:
        """Assertions that read alike may have nothing to do with each other."""
        headline = self._headlines[key]
        is_assertion = headline.fingerprint.startswith("AssertionError")
        if not headline.place or is_assertion or self._culprits(key):
            return None
        return headline.message, self._verdict(key)

    def _verdict(self, key: Key) -> Verdict | None:
        is_judged = key in self._judged and not self._judged[key].diagnosis.is_cut_short
        return self._judged[key].diagnosis.verdict if is_judged else Verdict.CONSISTENT

    def _named(self, others: list[Key], first: Key) -> Iterable[str]:
        if others:
            yield f"The same for {counted(len(others), 'more test')} (-v shows each):"
        for key in others[:_MOST_NAMED]:
            message = self._headlines[key].message
            if message == self._headlines[first].message:
                yield f"  {key[1]}"
            else:
                yield f"  {key[1]} - {message}"
        if len(others) > _MOST_NAMED:
            yield f"  ... and {len(others) - _MOST_NAMED} more"


def _print_rerun(output: Output, command: str) -> None:
    if command:
        output.line(command, label="To rerun: ")
