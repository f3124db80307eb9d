"""The summary of leaks, and the baseline of known ones."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from testrunner import events
from testrunner.model import Leak, Outcome, without_parameters
from testrunner.reporting.output import Output
from testrunner.support.baseline import Baseline
from testrunner.support.wording import counted, first_few

_MOST_GROUPS = 8
_MOST_EXAMPLES = 2
_MOST_NAMED = 100


def leaks_in(event: events.Event) -> tuple[Leak, ...]:
    match event:
        case events.TestFinished(result=result):
            return result.leaks
        case events.UnitFinished(leaks=leaks):
            return leaks
    return ()


@dataclass
class _Group:
    count: int = 0
    unrestored: int = 0
    examples: list[Leak] = field(default_factory=list)


class LeakSummary:
    def __init__(self, shows_all: bool) -> None:
        self._shows_all = shows_all
        self._groups: dict[str, _Group] = {}
        self._allowed = 0
        self._restored: dict[str, None] = {}

    def take(self, event: events.Event) -> None:
        for leak in leaks_in(event):
            if leak.allowed:
                self._allowed += 1
                continue
            group = self._groups.setdefault(leak.kind, _Group())
            group.count += 1
            self._restored.update({leak.state: None} if leak.restored else {})
            group.unrestored += not leak.restored
            if self._shows_all or len(group.examples) < _MOST_EXAMPLES:
                group.examples.append(leak)

    def print(self, output: Output) -> None:
        if not self._groups:
            return
        total = sum(group.count for group in self._groups.values())
        allowed = f", and {self._allowed} allowed" if self._allowed else ""
        output.line(label=f"\n{counted(total, 'leak')} of global state{allowed}", colour="yellow")
        # What stayed may have harmed other tests, so it comes first.
        order = sorted(self._groups.items(), key=lambda g: (-g[1].unrestored, -g[1].count, g[0]))
        shown = order if self._shows_all else order[:_MOST_GROUPS]
        for kind, group in shown:
            fate = f"{group.unrestored} not restored" if group.unrestored else "restored"
            output.line(f" ({counted(group.count, 'leak')}, {fate})", label=f"  {kind}")
            for line in _details(kind, group):
                output.line(f"    {line}")
        # Any of these may have spared a test that fails under pytest.
        named = {leak.state for _, group in shown for leak in group.examples}
        if rest := [state for state in self._restored if state not in named]:
            output.line(f"  Also restored: {first_few(rest, _MOST_NAMED)}")
        if total > sum(len(group.examples) for _, group in shown):
            others = len(order) - len(shown)
            more = f"... and {counted(others, 'more state')}. " if others else ""
            output.line(f"  {more}results.json and -v have every leak.")


def _details(kind: str, group: _Group) -> Iterator[str]:
    for leak in group.examples:
        entry = "" if leak.state == kind else f"{leak.state}: "
        yield f"{leak.scope}: {entry}{leak.before} -> {leak.after}"
    yield f"To fix: {group.examples[0].advice}"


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
            # Its classes and its file, once, before their own leaks come in.
            while (scope := without_parameters(scope).rpartition("::")[0]) not in self._renewed:
                self._entries.pop(scope, None)
                self._renewed.add(scope)
        for leak in leaks_in(event):
            self._entries[leak.scope] = sorted({*self._entries.get(leak.scope, ()), leak.state})
        if isinstance(event, events.RunFinished):
            self._baseline.write(self._entries)
