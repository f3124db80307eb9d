"""What is made of a worker's results: which leaks fail a run, and which failures are expected."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from testrunner.model import LEAKED, Leak, Outcome, Result
from testrunner.support.wording import matches_any

_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class LeakPolicy:
    fails: bool = False
    allowed: Sequence[str] = ()  # Patterns of states.
    baseline: Mapping[str, Sequence[str]] = field(default_factory=dict)  # States by test id.

    def marked(self, leak: Leak) -> Leak:
        is_allowed = leak.allowed or any(
            matches_any(x, self.allowed) for x in (leak.state, leak.kind)
        )
        return replace(leak, allowed=is_allowed or leak.state in self.baseline.get(leak.scope, ()))

    def complaint(self, leaks: Iterable[Leak]) -> str | None:
        """Why these leaks are a failure, if they are. The first line can stand alone."""
        refused = [leak for leak in leaks if self.fails and not leak.allowed]
        if not refused:
            return None
        details = (f"{leak.scope} left {leak}\n  To fix: {leak.advice}" for leak in refused)
        return "\n".join([f"leaked {', '.join(leak.state for leak in refused)}", *details])

    def applied(self, result: Result) -> Result:
        if (complaint := self.complaint(result.leaks)) is None:
            return result
        if result.outcome.is_failure:
            return replace(result, detail=f"{result.detail}\n\nIt also {complaint}")
        message = complaint.partition("\n")[0]
        failed = replace(result, outcome=Outcome.FAILED, message=message, detail=complaint)
        return replace(failed, fingerprint=LEAKED)


@dataclass(frozen=True)
class Rules:
    leaks: LeakPolicy = field(default_factory=LeakPolicy)
    expected_failures: Collection[str] = ()  # Such as those of a backend that is being brought up.
    expects_any_failure: bool = False

    def with_expectation(self, result: Result) -> Result:
        is_listed = result.id in self.expected_failures
        if result.outcome.is_failure and (is_listed or self.expects_any_failure):
            return replace(result, outcome=Outcome.XFAILED, detail="", is_listed=True)
        if result.outcome is Outcome.PASSED and is_listed:
            message = "it is on the list of expected failures"
            return replace(result, outcome=Outcome.XPASSED, message=message, is_listed=True)
        return result


def with_suspects(result: Result, earlier: Sequence[Leak]) -> Result:
    """Adds to a failure what was leaked before it in its process, as cause or as missed help."""
    if not earlier or not result.outcome.is_failure:
        return result
    shown = earlier[-_MOST_SUSPECTS:]
    lines = ["--- Leaked earlier in this file ---", *(f"{x.scope}: {x}" for x in shown)]
    if any(leak.restored for leak in shown):
        lines.append(
            "A test that relies on a restored leak passes with --no-reset; see keep_state."
        )
    return replace(result, detail="\n".join([result.detail, "", *lines]))
