"""Failures that are known, such as those of a backend that is being brought up."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from testrunner.model import Outcome, Result

UNEXPECTED_PASS = "it is on the list of expected failures"


@dataclass(frozen=True)
class Expectations:
    tests: Collection[str] = ()
    takes_any_failure: bool = False

    def applied(self, result: Result) -> Result:
        is_listed = result.id in self.tests
        if result.outcome.is_failure and (is_listed or self.takes_any_failure):
            return replace(result, outcome=Outcome.XFAILED, detail="", is_listed=True)
        if result.outcome is Outcome.PASSED and is_listed:
            return replace(result, outcome=Outcome.XPASSED, message=UNEXPECTED_PASS, is_listed=True)
        return result
