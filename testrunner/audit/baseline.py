"""Checks an audit's findings against the baseline of known ones, and updates that baseline."""

import os
import sys

from testrunner.audit.findings import Audit
from testrunner.ids import TestId
from testrunner.model.results import ExitCode
from testrunner.support.disk.baseline import Baseline
from testrunner.support.notices import Notices

_UNREADABLE = "unreadable"


def shrink(baseline: Baseline, audit: Audit, is_narrowed: bool) -> None:
    """A new baseline takes every finding. An existing one only loses those that are mended."""
    known = baseline.entries
    found = {row.entry.id: row.problems for row in audit.rows}
    found.update({file: [_UNREADABLE] for file in audit.unreadable})
    # The classes of an unreadable file were not seen, so their findings stay.
    for name, problems in known.items():
        if TestId.parse(name).file in audit.unreadable:
            found[name] = problems
    if not baseline.is_new:
        if is_narrowed:
            found = {**known, **found}
        found = {name: [x for x in known[name] if x in found.get(name, ())] for name in known}
    baseline.write(found)


def check(audit: Audit, known: dict[str, list[str]], notify: Notices) -> ExitCode:
    new = mended = 0
    for row in audit.rows:
        entry = row.entry
        allowed = known.get(entry.id, ())
        mended += len(set(allowed).difference(row.problems))
        for problem in (problem for problem in row.problems if problem not in allowed):
            new += 1
            place = f"{os.path.relpath(entry.path)}:{entry.line}"
            print(f"{place}: {entry.name or 'its functions'}: {problem}", file=sys.stderr)
    for file, cause in audit.unreadable.items():
        if _UNREADABLE not in known.get(file, ()):
            new += 1
            print(f"{file}: {_UNREADABLE}: {cause}", file=sys.stderr)
    if mended:
        notify(f"{mended} of the baseline's findings are mended; --update-baseline drops them")
    return ExitCode.FAILED if new else ExitCode.PASSED
