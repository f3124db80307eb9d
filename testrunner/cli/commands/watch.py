"""`watch`: run the affected tests after each save."""

from dataclasses import replace

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.model import ExitCode
from testrunner.watch.loop import watch


def execute(arguments: Arguments) -> ExitCode:
    return watch(replace(request_from(arguments), splits_files=True, is_reported=True))
