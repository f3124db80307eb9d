"""The console's last lines about a red run: what failed and why, without the tracebacks."""

from collections.abc import Sequence
from dataclasses import dataclass

from testrunner.reporting.text.output import Output, cut
from testrunner.support.wording import counted

_MOST_SHOWN = 5


@dataclass(frozen=True)
class StandingFailure:
    """A failure that stands, with those like it; or an error outside any test."""

    subject: str
    message: str
    why: Sequence[str] = ()  # In words.
    command: str = ""
    tests: int = 0  # 0 for an error, which may have kept any number from running.


def by_weight(setbacks: Sequence[StandingFailure]) -> list[StandingFailure]:
    return sorted(setbacks, key=lambda setback: (setback.tests > 0, -setback.tests))


def print_recap(setbacks: Sequence[StandingFailure], output: Output) -> None:
    if setbacks:
        output.line(label="\nWhat failed", colour="red")
    for setback in setbacks[:_MOST_SHOWN]:
        more = f", and {setback.tests - 1} more like it" * (setback.tests > 1)
        output.line(f"  {setback.subject}{more}")
        output.line(cut(f"    {setback.message}"))
        if setback.why:
            output.paragraph(setback.why, indent=4)
    if rest := setbacks[_MOST_SHOWN:]:
        count = sum(setback.tests or 1 for setback in rest)
        output.line(f"  ... and {counted(count, 'more failure')}, above")
