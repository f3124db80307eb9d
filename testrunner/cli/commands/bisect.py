"""`bisect` names the tests that make one fail, or that it relies on."""

import json
import os
from dataclasses import replace

from testrunner.cli.arguments import Arguments
from testrunner.cli.requests import request_from
from testrunner.engine.commands.bisection import Answer, bisect
from testrunner.engine.request import Request
from testrunner.engine.restored_settings import as_recorded
from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.model.results import ExitCode
from testrunner.reporting.option_values import as_typed
from testrunner.reporting.recorded import read_run
from testrunner.reporting.text.diagnoses import findings, reason
from testrunner.support.secrets import Secrets
from testrunner.support.system import for_the_shell

SCHEMA = 1


def execute(arguments: Arguments) -> ExitCode:
    flags, request = arguments.flags, request_from(arguments)
    request = request.with_mode(imports_apart=not flags.recorded)
    wanted, *paths = request.selection.targets or ("",)
    if "::" not in wanted:
        raise UsageError("bisect needs the id of one test, as in test_a.py::TestA::test_b")
    if paths and not flags.across_files:
        raise UsageError(
            f"bisect takes one test; further paths, as {paths[0]}, need --across-files"
        )
    if flags.recorded and flags.across_files:
        raise UsageError("--from and --across-files exclude each other")
    if request.is_interactive:
        raise UsageError("bisect runs a test many times, so it takes neither -s nor a debugger")
    if flags.recorded:
        run = read_run(flags.recorded)
        started = run.find(wanted)[0].started
        everything = run.started.estimates
        with as_recorded(request, run, started.files or [started.file], everything) as request:
            return _show(arguments, request, bisect(request, None, wanted, run, is_joint=False))
    request = request.stating(reset=False)
    named = request.with_selection(targets=(*paths, TestId.parse(wanted).file))
    project = request.project
    # A culprit may lie outside the directory that a bare pytest would take here.
    root = str(project.root) if project.is_elsewhere or project.is_run_from_below else request.root
    suite = replace(request, root=root).with_selection(targets=())
    if flags.across_files:
        answer = bisect(named if paths else suite, None, wanted, None, is_joint=True)
    else:
        answer = bisect(named, suite, wanted, None, is_joint=False)
    return _show(arguments, request, answer)


def _show(arguments: Arguments, request: Request, answer: Answer) -> ExitCode:
    victim, found, command = answer.victim, answer.diagnosis, answer.command
    if found.is_cut_short and not found.culprits:
        command = for_the_shell([*request.program, *as_typed(arguments.words, Secrets(os.environ))])
    if arguments.flags.json:
        names = (
            "verdict",
            "culprits",
            "cleaners",
            "state",
            "probes",
            "evidence",
            "note",
            "order",
            "cure",
        )
        facts = {"victim": victim, **{name: getattr(found, name) for name in names}}
        facts.update(proved=found.is_proved, changes=list(map(vars, found.changes)))
        print(json.dumps({"schema": SCHEMA, **facts, "command": command}, indent=2))
    else:
        verdict = f" is {found.verdict.value}" if found.verdict else ""
        print(f"{victim}{verdict}:\n  {reason(found)}", *findings(found, command), sep="\n")
    if answer.is_interrupted:
        return ExitCode.INTERRUPTED
    return ExitCode.PASSED if found.culprits else ExitCode.FAILED
