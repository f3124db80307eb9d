"""`list`: the selected tests, or why each class is in or out."""

import sys

from testrunner.cli.arguments import Request
from testrunner.cli.session import Notices, open_session
from testrunner.execution.scheduler import Collection
from testrunner.markup import as_log_text
from testrunner.model import ExitCode
from testrunner.wording import counted


def execute(request: Request) -> ExitCode:
    with open_session(request, Notices()) as session:
        found = session.collect(session.units, explain=request.flags.why)
        for file in sorted(found.endings):
            parts = [unit.part for unit in session.units if unit.file == file]
            tests = (t for t in found.tests.get(file, ()) if any(part.takes(t) for part in parts))
            for line in _reasons(found, file) if request.flags.why else tests:
                print(line)
        if report_errors(found):
            return ExitCode.FAILED
        if not found.tests and session.is_empty_an_error():
            print(f"{session.plan.job} selects no tests", file=sys.stderr)
            return ExitCode.NOTHING_SELECTED
    return ExitCode.PASSED


def report_errors(found: Collection) -> bool:
    errors = sorted((file, ending.error) for file, ending in found.endings.items() if ending.error)
    for file, error in errors:
        print(as_log_text(f"ERROR {file}: {error}"), file=sys.stderr)
    return bool(errors)


def _reasons(found: Collection, file: str) -> list[str]:
    choices = found.selections[file].choices if file in found.selections else ()
    lines = [
        f"{'in ' if c.selected else 'out'}  {c.scope}  ({counted(c.count, 'test')})  {c.reason}"
        for c in choices
    ]
    if skipped := found.endings[file].skipped:
        lines.append(f"out  {file}  {skipped}")
    return lines
