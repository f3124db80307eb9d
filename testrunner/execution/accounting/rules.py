"""The rules for a worker's results: which leaks fail a run, and which failures are expected."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, replace

from testrunner.expectations import Action, Expectations
from testrunner.model.results import LEAKED, Author, Leak, Outcome, Result
from testrunner.support.records import frozen
from testrunner.support.torch_errors import missing_operator
from testrunner.support.wording import matches_any

_MOST_SUSPECTS = 3


@frozen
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
        """Say why these leaks are a failure, if they are. The first line can stand alone."""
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


@frozen
class Rules:
    leaks: LeakPolicy = field(default_factory=LeakPolicy)
    expected: Expectations = field(default_factory=Expectations)
    expects_any_failure: bool = False

    def with_expectation(self, result: Result) -> Result:
        entry = self.expected.of_test(result.id)
        if result.outcome.is_failure:
            if missing := missing_operator(f"{result.message}\n{result.detail}"):
                result = replace(result, missing=missing, is_on_host=False)
            if not (entry or self.expects_any_failure):
                return result
            result = replace(result, outcome=Outcome.XFAILED, detail="")
        elif entry and result.outcome is Outcome.PASSED:
            message = "it is on the list of expected failures"
            result = replace(result, outcome=Outcome.XPASSED, message=message)
        elif entry and entry.action is Action.SKIP and result.outcome is Outcome.SKIPPED:
            result = replace(result, is_on_host=False)
        else:
            return result
        return replace(result, is_listed=True, listed_for=entry.note if entry else "")

    def expects_import_error(self, file: str) -> bool:
        return self.expects_any_failure or bool(self.expected.of_import(file))


def with_suspects(result: Result, earlier: Sequence[Leak]) -> Result:
    """Add to a failure the earlier leaks of its process, which it may suffer from or rely on."""
    if not result.outcome.is_failure:
        return result
    shown = [leak for leak in earlier if leak.author is not Author.OWNER][-_MOST_SUSPECTS:]
    if not shown:
        return result
    lines = ["--- Leaked earlier in this file ---", *(f"{x.scope}: {x}" for x in shown)]
    if any(leak.restored for leak in shown):
        lines.append(
            "A test that relies on a restored leak passes with --no-reset; see keep_state."
        )
    return replace(result, detail="\n".join([result.detail, "", *lines]))
