"""`trends` shows what the history holds, imports runs into it, and exports its flaky tests."""

import json
import os
from dataclasses import asdict

from testrunner.cli.arguments import Arguments
from testrunner.engine.commands.stored_data import import_reports, quarantine_flaky_tests, trends_of
from testrunner.errors import UsageError
from testrunner.history import trends
from testrunner.history.database import History
from testrunner.model.results import ExitCode
from testrunner.reporting.recorded import reports_in
from testrunner.settings.project import locate
from testrunner.support.notices import say
from testrunner.support.wording import at_most, counted

_MOST_LISTED = 20


def execute(arguments: Arguments) -> ExitCode:
    flags, project = arguments.flags, locate(arguments.flags.root, None, [])
    settings = project.common_settings()
    history = History(flags.history or settings.history, project.state)
    if flags.reports:
        names = reports_in(flags.reports)
        added = import_reports(history, names)
        say(f"Added {counted(added, 'run')}, of {counted(len(names), 'report')}")
    elif flags.history and not os.path.exists(flags.history):
        raise UsageError(f"{flags.history}: there is no such file")
    quarantine = flags.quarantine or settings.disabled_tests
    found = [trends_of(history, job, quarantine) for job in trends.jobs_in(history)]
    if path := flags.export_quarantine:
        say(f"Added {counted(quarantine_flaky_tests(path, found), 'flaky test')} to {path}")
    if flags.json:
        print(json.dumps({"schema": trends.SCHEMA, "jobs": list(map(asdict, found))}, indent=1))
        return ExitCode.PASSED
    if not found:
        print("The history has no runs. Run the tests, or give --import REPORT_DIR.")
    for job in found:
        green = sum(run.passed for run in job.runs)
        print(f"{job.job}: {counted(len(job.runs), 'run')}, {green} green")
        for title, lines in trends.sections(job):
            print(f"  {title}")
            entries = [f"{subject}: {remark}" for subject, remark in lines]
            for entry in at_most(entries, _MOST_LISTED, "; --json has all"):
                print(f"    {entry}")
    return ExitCode.PASSED
