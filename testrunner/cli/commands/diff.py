"""`diff` says which tests were lost, skipped, moved or added between two commits."""

import sys

from testrunner.cli.arguments import Arguments
from testrunner.diff import views
from testrunner.diff.comparing import compare
from testrunner.model.results import ExitCode
from testrunner.settings.project import locate
from testrunner.support.disk.files import write_output
from testrunner.support.markup import as_log_text
from testrunner.support.wording import first_few


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    listed = locate(flags.root, None, []).common_settings().accepted_losses
    diff = compare(flags.base, flags.new, (*listed, *flags.accept), flags.fewer_jobs)
    if flags.markdown:
        write_output(flags.markdown, "\n".join(views.as_markdown(diff)) + "\n")
    for line in views.as_json(diff) if flags.json else views.as_text(diff, flags.each_test):
        print(line if flags.json else as_log_text(line))
    if diff.unused and not flags.fewer_jobs:
        names = first_few(diff.unused, 5)
        print(f"note: no lost test matches these accepted losses: {names}", file=sys.stderr)
    return ExitCode.FAILED if diff.losses else ExitCode.PASSED
