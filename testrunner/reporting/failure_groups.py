"""Groups failures by cause, expected ones included, to show where to start on a new device."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from testrunner import events
from testrunner.model.results import Outcome
from testrunner.reporting.text.output import Output, cut
from testrunner.support.torch_errors import missing_operator
from testrunner.support.wording import counted, error_line

_MOST_OPERATORS = 15
_MOST_OTHERS = 5
_WIDTH = 100
_NUMBERS = re.compile(r"0x[0-9a-f]+|(?<![A-Za-z\d])\d[\d.e+-]*")


@dataclass
class Cause:
    name: str  # The missing operator, or else the error without its numbers.
    example: str
    tests: int = 0
    files: int = 0  # How many files it keeps from being imported.


class Causes:
    def __init__(self) -> None:
        self._operators: dict[str, Cause] = {}
        self._others: dict[str, Cause] = {}
        self._is_on_device = False

    def take(self, event: events.Event) -> None:
        match event:
            case events.RunStarted(job):
                self._is_on_device = job.device not in (None, "cpu")
            case events.TestFinished(result=result):
                is_expected = result.is_listed and result.outcome is Outcome.XFAILED
                if result.outcome.is_failure or is_expected:
                    self._cause(result.missing, result.message, result.id).tests += 1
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
    """Sort by what each cause blocks. A blocked file outweighs any number of single tests."""
    return sorted(causes.values(), key=lambda cause: (-cause.files, -cause.tests, cause.name))


def _lines(causes: list[Cause], most: int) -> Iterator[str]:
    for cause in causes[:most]:
        files = f" (and the import of {counted(cause.files, 'file')})" if cause.files else ""
        yield cut(f"{cause.tests:>9}  {cause.name}") + files
    if rest := causes[most:]:
        yield f"{sum(c.tests for c in rest):>9}  by {len(rest)} more; results.json has them all"
