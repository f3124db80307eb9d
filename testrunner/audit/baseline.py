"""The findings that an audit knows of, and those that are new."""

import os
import sys

from testrunner.audit.findings import Audit
from testrunner.ids import TestId
from testrunner.model import ExitCode
from testrunner.support.disk.baseline import Baseline
from testrunner.support.notices import Notices

_UNREADABLE = "unreadable"


def shrink(baseline: Baseline, audit: Audit, is_narrowed: bool) -> None:
    """A new baseline takes all that is found. After that, entries only go."""
    found, known = {row.entry.id: row.problems for row in audit.rows}, baseline.entries
    hidden = {name: known[name] for name in known if TestId.parse(name).file in audit.unreadable}
    found.update({**{file: [_UNREADABLE] for file in audit.unreadable}, **hidden})
    if not baseline.is_new:
        found = {**(known if is_narrowed else {}), **found}
        found = {name: [x for x in known[name] if x in found.get(name, ())] for name in known}
    baseline.write(found)


def check(audit: Audit, known: dict[str, list[str]], notify: Notices) -> ExitCode:
    new = mended = 0
    for row in audit.rows:
        entry, allowed = row.entry, known.get(row.entry.id, ())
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
