"""`doctor` checks whether this machine and this configuration are fit for a long run."""

import json

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.doctor import PROBLEM, WARNING, examine
from testrunner.model.results import ExitCode
from testrunner.support.wording import counted

SCHEMA = 1


def execute(arguments: Arguments) -> ExitCode:
    findings = examine(
        lambda: request_from(arguments).with_mode(runs_tests=False, detects_devices=False)
    )
    levels = [finding.level for finding in findings]
    if arguments.flags.json:
        print(json.dumps({"schema": SCHEMA, "findings": list(map(vars, findings))}, indent=1))
    else:
        for finding in findings:
            print(f"{finding.level:<8} {finding.subject}: {finding.text}")
            if finding.advice:
                print(f"{'':9}To do: {finding.advice}")
        print(", ".join(counted(levels.count(level), level) for level in (PROBLEM, WARNING)))
    has_failed = PROBLEM in levels or (arguments.flags.strict and WARNING in levels)
    return ExitCode.FAILED if has_failed else ExitCode.PASSED
