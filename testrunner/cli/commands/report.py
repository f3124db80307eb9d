"""`report` turns a recorded run into a page, a summary or annotations."""

import os
import sys
from collections.abc import Sequence

from testrunner.cli.arguments import Arguments
from testrunner.diff import views
from testrunner.diff.comparing import Diff, compare
from testrunner.engine.commands.stored_data import trends_of, update_expected_failures
from testrunner.errors import UsageError
from testrunner.history.database import History
from testrunner.model.results import ExitCode
from testrunner.reporting import layout
from testrunner.reporting.pages import page, summary
from testrunner.reporting.pages.overview import read_overview
from testrunner.reporting.recorded import open_report
from testrunner.settings.project import locate
from testrunner.support.disk.files import write_output


def execute(arguments: Arguments) -> ExitCode:
    flags, project = arguments.flags, locate(arguments.flags.root, None, [])
    settings = project.common_settings()
    recent = (project.state / "reports").glob(f"*/{layout.EVENTS}")
    latest = max(recent, key=lambda path: path.stat().st_mtime, default=None)
    if flags.report:
        report = flags.report
    elif latest:
        report = str(latest.parent)
    else:
        raise UsageError("there is no report of a run here; name its directory")
    if flags.update_expected_failures:
        print(*update_expected_failures(report, project, flags.expected_failures), sep="\n")
    elif flags.expected_failures:
        raise UsageError("report takes --expected-failures only with --update-expected-failures")
    overview = read_overview(*open_report(report))
    is_printed = not (
        flags.html or flags.markdown or flags.annotations or flags.update_expected_failures
    )
    if flags.base and not (flags.html or flags.markdown or is_printed):
        raise UsageError("report takes --base only for a page or a summary")
    diff = _compared(flags.base, report, settings.accepted_losses) if flags.base else None
    text = summary.as_markdown(overview)
    if diff:
        text += "\n" + "\n".join(views.as_markdown(diff)) + "\n"
    if flags.html:
        try:
            history = History(flags.history or settings.history, project.state)
            trends = trends_of(history, overview.run.job.name, settings.disabled_tests)
        except UsageError as error:
            print(f"note: the page has no trends: {error}", file=sys.stderr)
            trends = None
        verdict, changes = (views.verdict(diff), views.tables(diff)) if diff else ("", [])
        write_output(flags.html, page.render(overview, trends, verdict, changes))
        remark = f". {summary.PARTIAL}" if overview.is_partial else ""
        print(f"Wrote {flags.html}{remark}")
    if flags.markdown:
        write_output(flags.markdown, text)
    if flags.annotations:
        print(*summary.annotations(overview), sep="\n")
    if is_printed:
        print(text, end="")
    return ExitCode.PASSED


def _compared(base: str, report: str, accepted: Sequence[str]) -> Diff | None:
    """A run that has ended early cannot be compared, but needs its page most of all."""
    if not os.path.isdir(base):
        raise UsageError(f"--base {base}: there is no such directory")
    try:
        return compare(base, report, accepted, has_fewer_jobs=False)
    except UsageError as error:
        print(f"note: the runs are not compared: {error}", file=sys.stderr)
        return None
