"""Leaks by the place in the code that makes them, and the baseline of known ones."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from testrunner import events
from testrunner.ids import enclosing_scope
from testrunner.metadata import Harm
from testrunner.model.results import Author, Leak, Outcome
from testrunner.reporting.text.output import Output
from testrunner.support.disk.baseline import Baseline
from testrunner.support.wording import counted, first_few

_MOST_SHOWN = 2  # Each takes two lines, below one for the heading.
_MOST_NAMED = 4


def leaks_in(event: events.Event) -> tuple[Leak, ...]:
    match event:
        case events.TestFinished(result=result):
            return result.leaks
        case events.UnitFinished(leaks=leaks):
            return leaks
    return ()


@dataclass
class LeakSite:
    """All leaks of one source line; or, where no line was found, of one kind of state."""

    worst: Leak
    states: dict[str, None] = field(default_factory=dict)
    scopes: dict[str, None] = field(default_factory=dict)

    @property
    def where(self) -> str:
        return self.worst.place or self.worst.scope

    def __str__(self) -> str:
        leak = self.worst
        others = len(self.states) - 1
        more = f", and {counted(others, 'more state')}" if others else ""
        count = f", in {len(self.scopes)} tests" if len(self.scopes) > 1 else ""
        return f"{self.where}: {leak}{more}{count}"

    def entry(self) -> dict[str, Any]:
        leak = self.worst
        return {
            "place": leak.place,
            "states": list(self.states),
            "harm": leak.harm.name.lower(),
            "count": len(self.scopes),
            "example": leak.scope,
            "advice": leak.advice,
        }


class LeakSites:
    def __init__(self) -> None:
        self._sites: dict[str, LeakSite] = {}

    def add(self, leaks: Iterable[Leak]) -> None:
        for leak in leaks:
            if not (leak.allowed or leak.author is Author.OWNER):
                site = self._sites.setdefault(leak.place or leak.kind, LeakSite(leak))
                site.worst = max(site.worst, leak, key=_weight)
                site.states[leak.state] = site.scopes[leak.scope] = None

    def ranked(self) -> list[LeakSite]:
        sites = sorted(self._sites.values(), key=lambda site: site.where)
        return sorted(sites, key=lambda s: (_weight(s.worst), len(s.scopes)), reverse=True)

    def print(self, output: Output, shows_all: bool) -> None:
        sites = [site for site in self.ranked() if shows_all or site.worst.harm is not Harm.NONE]
        if not sites:
            return
        shown = sites if shows_all else sites[:_MOST_SHOWN]
        more = ""
        if others := sites[len(shown) :]:
            names = first_few(list(dict.fromkeys(site.worst.kind for site in others)), _MOST_NAMED)
            more = f"; -v and results.json also have {names}"
        output.line(
            more, label=f"Global state leaks at {counted(len(sites), 'place')}", colour="yellow"
        )
        for site in shown:
            output.line(f"  {site}")
            if shows_all and len(site.states) > 1:
                output.line(f"    all its states: {', '.join(site.states)}")
            output.line(f"    To fix: {site.worst.advice}")


def _weight(leak: Leak) -> tuple[int, bool, bool]:
    """Rank a leak by its harm, then by whether a test made it, then by whether it has stayed."""
    return leak.harm, leak.author in (Author.TEST, Author.FIXTURE), not leak.restored


class BaselineUpdate:
    """Replaces the entries of what ran, so that a shard or a single file can be updated."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._entries = dict(baseline.entries)
        self._renewed: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TestFinished) and event.result.outcome is Outcome.PASSED:
            scope = event.result.id
            self._entries.pop(scope, None)
            # Clear the entries of its classes and its file once, before their own leaks come in.
            while (scope := enclosing_scope(scope)) not in self._renewed:
                self._entries.pop(scope, None)
                self._renewed.add(scope)
        for leak in leaks_in(event):
            self._entries[leak.scope] = sorted({*self._entries.get(leak.scope, ()), leak.state})
        if isinstance(event, events.RunFinished):
            self._baseline.write(self._entries)
