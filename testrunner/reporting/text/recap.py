"""The console's last lines about a red run: what failed and why, without the tracebacks."""

from collections.abc import Sequence

from testrunner.reporting.text.output import Output, cut
from testrunner.support.records import frozen
from testrunner.support.wording import counted

_MOST_SHOWN = 5


@frozen
class StandingFailure:
    """A failure that stands, with those like it; or an error outside any test."""

    subject: str
    message: str
    why: Sequence[str] = ()  # The verdict, as words for `Output.paragraph`.
    command: str = ""
    tests: int = 0  # 0 for an error, which may have kept any number from running.


def by_weight(failures: Sequence[StandingFailure]) -> list[StandingFailure]:
    """Sort errors first, and then failures by how many tests each stands for."""
    return sorted(failures, key=lambda failure: (failure.tests > 0, -failure.tests))


def print_recap(failures: Sequence[StandingFailure], output: Output) -> None:
    if failures:
        output.line(label="\nWhat failed", colour="red")
    for failure in failures[:_MOST_SHOWN]:
        more = f", and {failure.tests - 1} more like it" if failure.tests > 1 else ""
        output.line(f"  {failure.subject}{more}")
        output.line(cut(f"    {failure.message}"))
        if failure.why:
            output.paragraph(failure.why, indent=4)
    if rest := failures[_MOST_SHOWN:]:
        count = sum(failure.tests or 1 for failure in rest)
        output.line(f"  ... and {counted(count, 'more failure')}, above")
