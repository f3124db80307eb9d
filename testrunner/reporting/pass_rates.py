"""How much of each class passes on a device."""

from collections import Counter, defaultdict
from typing import Any

from testrunner import events
from testrunner.ids import TestId, class_of
from testrunner.model.results import Outcome
from testrunner.reporting.text.output import Output
from testrunner.support.wording import counted

_MOST_SHOWN = 30
_COLUMNS = {
    Outcome.PASSED: "passed",
    Outcome.XPASSED: "passed",
    Outcome.XFAILED: "expected",
    Outcome.SKIPPED: "skipped",
    Outcome.NOT_RUN: "skipped",
}
_TITLES = ("passed", "failed", "expected", "skipped")


class PassRates:
    def __init__(self) -> None:
        self._classes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._device: str | None = None
        self._now_passing: list[str] = []
        self._on_host = 0

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            self._device = event.job.device
        elif isinstance(event, events.TestFinished):
            result = event.result
            scope = str(TestId(event.file, class_of(result.id)))
            is_withheld = result.is_listed and result.outcome is Outcome.SKIPPED
            if result.is_on_host:
                if result.outcome is not Outcome.SKIPPED:
                    self._on_host += 1
            else:
                column = "expected" if is_withheld else _COLUMNS.get(result.outcome, "failed")
                self._classes[scope][column] += 1
            if result.is_listed and result.outcome is Outcome.XPASSED:
                self._now_passing.append(result.id)

    def entries(self) -> list[dict[str, Any]]:
        """Return an entry for each class, the lowest rate first.

        A listed failure or skip counts against the rate, and any other skip does not.
        """
        entries = [_entry(scope, counts) for scope, counts in self._classes.items()]
        return sorted(entries, key=lambda e: (2 if e["rate"] is None else e["rate"], e["id"]))

    def print(self, output: Output) -> None:
        if self._device not in (None, "cpu") and (self._classes or self._on_host):
            entries = self.entries()
            output.line(label=f"\nPass rates on {self._device}")
            output.line("".join(f"{title:>9}" for title in ("rate", *_TITLES)))
            total = _entry("in all", sum(self._classes.values(), Counter()))
            for entry in (*entries[:_MOST_SHOWN], total):
                rate = "-" if entry["rate"] is None else f"{int(entry['rate'] * 100)}%"
                cells = "".join(f"{cell:>9}" for cell in (rate, *map(entry.get, _TITLES)))
                output.line(f"{cells}  {entry['id']}")
            if len(entries) > _MOST_SHOWN:
                output.line(f"results.json has all {len(entries)} classes.")
            if self._on_host:
                output.line(f"Not counted: {counted(self._on_host, 'test')} that did not use it.")
        if passing := self._now_passing:
            output.line(label=f"\nNow passing: {counted(len(passing), 'expected failure')}")
            output.line("\n".join(f"  {test}" for test in passing[:_MOST_SHOWN]))
            output.line("  --update-expected-failures takes them off the list.")


def _entry(scope: str, counts: Counter[str]) -> dict[str, Any]:
    tried = counts.total() - counts["skipped"]
    rate = round(counts["passed"] / tried, 4) if tried else None
    return {"id": scope, "rate": rate, **{title: counts[title] for title in _TITLES}}
