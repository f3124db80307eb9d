"""Where to start on a new device: failures by their cause, the expected ones included."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from testrunner import events
from testrunner.model import Outcome
from testrunner.reporting.text.output import Output, cut
from testrunner.support.torch_errors import missing_operator
from testrunner.support.wording import counted, error_line

_MOST_OPERATORS, _MOST_OTHERS, _WIDTH = 15, 5, 100
_NUMBERS = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z\d])\d[\d.e+-]*")


@dataclass
class Cause:
    name: str  # Of the operator, or else the error without its numbers.
    example: str
    tests: int = 0
    files: int = 0  # That it keeps from being imported.


class Causes:
    def __init__(self) -> None:
        self._operators: dict[str, Cause] = {}
        self._others: dict[str, Cause] = {}
        self._is_on_device = False

    def take(self, event: events.Event) -> None:
        match event:
            case events.RunStarted(job):
                self._is_on_device = job.device not in (None, "cpu")
            case events.TestFinished(result=r):
                if r.outcome.is_failure or (r.is_listed and r.outcome is Outcome.XFAILED):
                    self._cause(r.missing, r.message, r.id).tests += 1
            case events.UnitFinished(file=file, import_error=error) if error:
                self._cause(missing_operator(error), error_line(error), file).files += 1

    @property
    def operators(self) -> list[Cause]:
        return _ranked(self._operators)

    @property
    def others(self) -> list[Cause]:
        return _ranked(self._others) if self._is_on_device else []

    def print(self, output: Output) -> None:
        """The operators come last, where a reader looks first."""
        others = self.others if len(self._others) + len(self._operators) > 1 else []
        for title, causes, most in (
            ("Failures by their error", others, _MOST_OTHERS),
            ("Missing operators, by the tests that each blocks", self.operators, _MOST_OPERATORS),
        ):
            if causes:
                output.line(label=f"\n{title}")
                output.line("\n".join(_lines(causes, most)))

    def _cause(self, operator: str, message: str, example: str) -> Cause:
        name = operator or _NUMBERS.sub("#", message)[:_WIDTH]
        table = self._operators if operator else self._others
        return table.setdefault(name, Cause(name, example))


def _ranked(causes: dict[str, Cause]) -> list[Cause]:
    """A file is taken to hold more tests than any other cause blocks."""
    return sorted(causes.values(), key=lambda cause: (-cause.files, -cause.tests, cause.name))


def _lines(causes: list[Cause], most: int) -> Iterator[str]:
    for cause in causes[:most]:
        files = f" (and the import of {counted(cause.files, 'file')})" * bool(cause.files)
        yield cut(f"{cause.tests:>9}  {cause.name}") + files
    if rest := causes[most:]:
        yield f"{sum(c.tests for c in rest):>9}  by {len(rest)} more; results.json has them all"
