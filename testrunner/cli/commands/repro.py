"""`repro` runs a recorded shard again."""

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.reproduction import reproduce
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode
from testrunner.reporting.recorded import read_run


def execute(arguments: Arguments) -> ExitCode:
    if len(arguments.operands) != 1:
        raise UsageError("repro takes one report directory")
    return reproduce(
        request_from(arguments), read_run(arguments.operands[0]), arguments.flags.until
    )
