"""`watch` runs the affected tests after each save."""

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.model.results import ExitCode
from testrunner.watch.loop import watch


def execute(arguments: Arguments) -> ExitCode:
    return watch(request_from(arguments).with_mode(splits_files=True, is_reported=True))
