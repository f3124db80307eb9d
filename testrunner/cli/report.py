"""`report`: a recorded run as a page, a summary and annotations."""

import sys

from testrunner.cli.arguments import Request
from testrunner.cli.trends import Keeper
from testrunner.errors import UsageError
from testrunner.files import write_output
from testrunner.model import ExitCode
from testrunner.reporting import directory, page, summary
from testrunner.reporting.overview import read_overview
from testrunner.reporting.recorded import open_run


def execute(request: Request) -> ExitCode:
    flags, keeper = request.flags, Keeper(request)
    recent = (directory.state_directory(keeper.project.home) / "reports").glob(
        f"*/{directory.EVENTS}"
    )
    latest = max(recent, key=lambda path: path.stat().st_mtime, default=None)
    if not (flags.report or latest):
        raise UsageError("there is no report of a run here; name its directory")
    overview = read_overview(*open_run(flags.report or str(latest and latest.parent)))
    if flags.html:
        try:
            trends = keeper.trends(overview.run.job.name)
        except UsageError as error:
            print(f"note: the page has no trends: {error}", file=sys.stderr)
            trends = None
        write_output(flags.html, page.render(overview, trends))
        print(f"Wrote {flags.html}" + f". {summary.PARTIAL}" * overview.is_partial)
    if flags.markdown:
        write_output(flags.markdown, summary.as_markdown(overview))
    if flags.annotations:
        print(*summary.annotations(overview), sep="\n")
    if not (flags.html or flags.markdown or flags.annotations):
        print(summary.as_markdown(overview), end="")
    return ExitCode.PASSED
