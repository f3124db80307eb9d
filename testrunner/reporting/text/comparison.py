"""What `compare` has found, for a person or as JSON."""

import os
from collections import defaultdict
from typing import Any

from testrunner.reporting.command_lines import from_cwd
from testrunner.reporting.text.output import Output
from testrunner.support.records import frozen
from testrunner.support.wording import at_most, counted

SCHEMA = 1
# These stand in for an outcome.
ABSENT = "absent"
ERROR = "error"
WHOLE_RUN = "(the run)"  # Stands in for a test's id.

_MOST_NAMED = 5
_CURE = "To remove the difference: "


def with_cure(cause: str, cure: str) -> str:
    return f"{cause}. {_CURE}{cure}"


@frozen
class Difference:
    id: str
    reference: str
    runner: str
    cause: str


@frozen
class Comparison:
    tests: int
    differences: list[Difference]
    reference_code: int
    runner_code: int
    report: str | None  # None if the runner has refused the command.

    def document(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "tests": self.tests,
            "differences": list(map(vars, self.differences)),
            "exit_codes": {"reference": self.reference_code, "runner": self.runner_code},
            "report": self.report,
        }

    def print(self, shows_all: bool) -> None:
        line = Output().line
        groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
        for difference in self.differences:
            groups[difference.reference, difference.runner, difference.cause].append(difference.id)
        for (reference, runner, cause), ids in groups.items():
            line(f"\n{reference} under pytest, {runner} here:")
            for text in at_most(ids, None if shows_all else _MOST_NAMED, " (-v names each)"):
                line(f"  {text}")
            line(f"Cause: {cause}".replace(f". {_CURE}", f"\n{_CURE}"))
        line()
        if self.report:
            line(f"Report: {from_cwd(self.report, os.getcwd())}")
        codes = f"pytest exits {self.reference_code:d}, the runner {self.runner_code:d}"
        if self.differences:
            count = counted(len(self.differences), "difference")
            count += f" with {counted(len(groups), 'cause')}"
            line(f"DIFFERENT: {count} in {counted(self.tests, 'test')}; {codes}")
        else:
            line(f"THE SAME: {counted(self.tests, 'test')}; {codes}")
