"""`list` prints the selected tests, or why each class is in or out."""

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.affected import affected_as_requested
from testrunner.engine.startup import open_engine
from testrunner.execution.unit_batch import Collection
from testrunner.model.results import ExitCode
from testrunner.reporting.text.plans import print_errors
from testrunner.support.notices import say
from testrunner.support.wording import counted


def execute(arguments: Arguments) -> ExitCode:
    request = request_from(arguments).with_mode(runs_tests=False, splits_files=True)
    with open_engine(request) as engine:
        units = list(engine.units)
        if affected := affected_as_requested(engine, units):
            units = affected.units
            if arguments.flags.why:
                for file, reach in sorted(affected.reaches.items()):
                    print(f"{'in ' if reach.is_reached else 'out'}  {file}  {reach.reason}")
        found = engine.collect(units, explain=arguments.flags.why)
        for file in sorted(found.endings):
            parts = [unit.part for unit in units if unit.file == file]
            tests = (t for t in found.tests.get(file, ()) if any(part.takes(t) for part in parts))
            for line in _reasons(found, file) if arguments.flags.why else tests:
                print(line)
        if print_errors(found.endings):
            return ExitCode.FAILED
        if not (found.tests or (affected and affected.left_out)) and engine.is_empty_an_error():
            say(f"{engine.plan.job} selects no tests")
            return ExitCode.NOTHING_SELECTED
    return ExitCode.PASSED


def _reasons(found: Collection, file: str) -> list[str]:
    choices = found.selections[file].choices if file in found.selections else ()
    lines = [
        f"{'in ' if c.selected else 'out'}  {c.scope}  ({counted(c.count, 'test')})  {c.reason}"
        for c in choices
    ]
    if skipped := found.endings[file].skipped:
        lines.append(f"out  {file}  {skipped}")
    return lines
