"""`trends`: what the history shows, and what goes into and comes out of it."""

import json
import os
import sys
from dataclasses import asdict, replace

from testrunner import events
from testrunner.cli.arguments import Request
from testrunner.cli.merge import reports_in
from testrunner.cli.times import history_of, writable_history
from testrunner.errors import UsageError
from testrunner.files import write_output
from testrunner.model import ExitCode, Status
from testrunner.pytorch import published
from testrunner.recipe import selecting_arguments
from testrunner.reporting import trends
from testrunner.reporting.chronicle import Chronicle
from testrunner.reporting.history import Timekeeper
from testrunner.reporting.recorded import open_run
from testrunner.settings.project import locate
from testrunner.wording import counted

_MOST_LISTED = 20


class Keeper:
    """The project's history, and its list of quarantined tests."""

    def __init__(self, request: Request) -> None:
        flags = request.flags
        self.project = locate(flags.root, None, [])
        settings = self.project.common_settings()
        self.settings = replace(settings, history=flags.history or settings.history)
        self.history = history_of(self.project, self.settings)
        self._quarantine = getattr(flags, "quarantine", None) or settings.disabled_tests

    def trends(self, job: str) -> trends.Trends:
        disabled = published.read_disabled_list(self._quarantine) if self._quarantine else {}
        index = published.Index(disabled)
        return trends.read_trends(
            self.history, job, lambda test: bool(index.keys_for(*published.names_in(test)))
        )


def execute(request: Request) -> ExitCode:
    flags, keeper = request.flags, Keeper(request)
    if flags.reports:
        _import(keeper, flags.reports)
    elif flags.history and not os.path.exists(flags.history):
        raise UsageError(f"{flags.history}: there is no such file")
    found = [keeper.trends(job) for job in trends.jobs_in(keeper.history)]
    if flags.export_quarantine:
        _export(flags.export_quarantine, found)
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
            print("\n".join(f"    {subject}: {remark}" for subject, remark in lines[:_MOST_LISTED]))
            if len(lines) > _MOST_LISTED:
                print(f"    ... and {len(lines) - _MOST_LISTED} more; --json has all")
    return ExitCode.PASSED


def _import(keeper: Keeper, given: list[str]) -> None:
    """The oldest first, and a merged run before its shards, which then add nothing."""
    names = [name for path in given for name in reports_in(path)]
    starts = {name: open_run(name)[0] for name in names}
    history, added = writable_history(keeper.project, keeper.settings), 0
    in_merged = {key for start in starts.values() if start.merged for key in start.key.split("+")}
    for name in sorted(starts, key=lambda name: starts[name].began):
        if not starts[name].merged and starts[name].key in in_merged:
            continue
        started, stream = open_run(name)
        chronicle, timekeeper, last = Chronicle(), Timekeeper(), None
        consume = events.broadcast(chronicle, timekeeper)
        consume(started)
        for last in stream:
            consume(last)
        has_passed = isinstance(last, events.RunFinished) and last.status is Status.PASSED
        if chronicle.save(history, has_passed, lambda _: None):
            added += 1
            if not started.is_partial and not selecting_arguments(started.recipe.pytest_args):
                history.add(started.job.name, timekeeper.times())
    print(f"Added {counted(added, 'run')}, of {counted(len(starts), 'report')}", file=sys.stderr)


def _export(path: str, found: list[trends.Trends]) -> None:
    """True flakes only: a victim needs its polluter mended. The file's own entries stay."""
    entries = published.read_disabled_list(path) if os.path.exists(path) else {}
    before = len(entries)
    for job in found:
        for test in job.flaky:
            owner, method = published.names_in(test.id)
            reason = f"flaky in {test.failures} of {test.runs} runs of {job.job}"
            entries.setdefault(f"{method} (__main__.{owner})", (reason, []))
    write_output(path, json.dumps(entries, indent=1, sort_keys=True) + "\n")
    print(f"Added {counted(len(entries) - before, 'flaky test')} to {path}", file=sys.stderr)
