"""`report`: a recorded run as a page, a summary and annotations."""

import sys

from testrunner.cli.arguments import Arguments
from testrunner.engine.records import trends_of, update_expected_failures
from testrunner.errors import UsageError
from testrunner.history.database import History
from testrunner.model import ExitCode
from testrunner.reporting import layout, page, summary
from testrunner.reporting.overview import read_overview
from testrunner.reporting.recorded import open_report
from testrunner.settings.project import locate
from testrunner.support.files import write_output


def execute(arguments: Arguments) -> ExitCode:
    flags, project = arguments.flags, locate(arguments.flags.root, None, [])
    settings = project.common_settings()
    recent = (project.state / "reports").glob(f"*/{layout.EVENTS}")
    latest = max(recent, key=lambda path: path.stat().st_mtime, default=None)
    if not (flags.report or latest):
        raise UsageError("there is no report of a run here; name its directory")
    report = flags.report or str(latest and latest.parent)
    if flags.update_expected_failures:
        print(*update_expected_failures(report, project, flags.expected_failures), sep="\n")
    elif flags.expected_failures:
        raise UsageError("report takes --expected-failures only with --update-expected-failures")
    overview = read_overview(*open_report(report))
    if flags.html:
        try:
            history = History(flags.history or settings.history, project.state)
            trends = trends_of(history, overview.run.job.name, settings.disabled_tests)
        except UsageError as error:
            print(f"note: the page has no trends: {error}", file=sys.stderr)
            trends = None
        write_output(flags.html, page.render(overview, trends))
        print(f"Wrote {flags.html}" + f". {summary.PARTIAL}" * overview.is_partial)
    if flags.markdown:
        write_output(flags.markdown, summary.as_markdown(overview))
    if flags.annotations:
        print(*summary.annotations(overview), sep="\n")
    if not (flags.html or flags.markdown or flags.annotations or flags.update_expected_failures):
        print(summary.as_markdown(overview), end="")
    return ExitCode.PASSED
