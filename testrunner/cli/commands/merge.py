"""`merge` makes one result of all the shards of a job, or of all the runners of a build."""

from testrunner.cli.arguments import Arguments
from testrunner.engine.commands.merge import Destination, merge, merge_build
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.model.results import ExitCode


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    destination = Destination(flags.report_dir, flags.junitxml, flags.history)
    request = None
    if not flags.no_session:
        request = Request(
            arguments.program, root=flags.root, pytest_args=tuple(arguments.pytest_args)
        )
    elif arguments.pytest_args or flags.root:
        raise UsageError(
            "--no-session starts no pytest, so it takes no --root and nothing after --"
        )
    if flags.reports and (flags.queue, flags.build, flags.queue_lease) == (None, None, None):
        return merge(flags.reports, destination, request)
    if flags.reports or None in (flags.queue, flags.build):
        raise UsageError("merge takes either REPORT_DIR..., or --queue URL and --build ID")
    return merge_build(flags.queue, flags.build, flags.queue_lease, destination, request)
