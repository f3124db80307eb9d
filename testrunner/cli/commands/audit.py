"""`audit` shows which classes run in which jobs."""

import json

from testrunner.audit import baseline, sheets
from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.auditing import audit
from testrunner.engine.startup import open_engine
from testrunner.model.results import ExitCode
from testrunner.support.disk.baseline import Baseline
from testrunner.support.disk.files import write_output


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    request = request_from(arguments).with_mode(runs_tests=False, detects_devices=False)
    with open_engine(request) as engine:
        path = flags.baseline or engine.settings.audit_baseline
    known = Baseline(path, "classes", flags.update_baseline, "baseline")
    found, is_written = audit(engine, flags.reports or (), flags.slow, flags.fix)
    for sheet, render in ((flags.csv, sheets.as_csv), (flags.markdown, sheets.as_markdown)):
        if sheet:
            write_output(sheet, render(found.rows))
    if flags.json:
        print(json.dumps(sheets.document(found), indent=1))
    else:
        print("\n".join(sheets.as_text(found, flags.each_class)))
    if flags.update_baseline:
        baseline.shrink(known, found, engine.discovered.is_narrowed)
    if not is_written:
        return ExitCode.USAGE
    is_checked = flags.check or flags.update_baseline
    return baseline.check(found, known.entries, engine.notify) if is_checked else ExitCode.PASSED
