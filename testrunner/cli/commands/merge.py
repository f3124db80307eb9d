"""`merge`: one result from all the shards of a job."""

from testrunner.cli.arguments import Arguments
from testrunner.engine.merge import merge
from testrunner.model import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    return merge(flags.reports, flags.report_dir, flags.junitxml, flags.history)
