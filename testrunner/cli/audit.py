"""`audit`: what runs where."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache

from testrunner.audit import sheets
from testrunner.audit.census import Census, Entry
from testrunner.audit.findings import Row, Seconds, examine
from testrunner.audit.fix import write_kinds
from testrunner.baseline import read_baseline, write_baseline
from testrunner.ci import jobs as ci_jobs
from testrunner.cli.arguments import Request
from testrunner.cli.session import Notices, Session, open_session
from testrunner.cli.times import history_of
from testrunner.cli.units import read_durations
from testrunner.errors import UsageError
from testrunner.files import write_output
from testrunner.model import ExitCode
from testrunner.planning.durations import ByClass
from testrunner.pytorch.checkout import SOURCES
from testrunner.selection import Job
from testrunner.wording import counted

_SECTION = "classes"


def execute(request: Request) -> ExitCode:
    flags, notify = request.flags, Notices()
    with open_session(request, notify) as session:
        baseline = flags.baseline or session.settings.audit_baseline
    if flags.update_baseline and not baseline:
        raise UsageError("--update-baseline needs --baseline FILE, or the setting audit_baseline")
    known = read_baseline(baseline, _SECTION, flags.update_baseline) if baseline else {}
    jobs = _jobs(session, notify)
    rows = _rows(session, jobs, notify)
    if flags.fix:
        by_file = {row.entry.path: dict[int, str]() for row in rows if row.is_confident}
        for entry in (row.entry for row in rows if row.is_confident):
            by_file[entry.path][entry.line] = entry.reading.kind
        written = sum(write_kinds(path, kinds) for path, kinds in by_file.items())
        notify(f"wrote ci_hardware into {written} classes, in {counted(len(by_file), 'file')}")
        rows = _rows(session, jobs, notify)
    for path, render in ((flags.csv, sheets.as_csv), (flags.markdown, sheets.as_markdown)):
        if path:
            write_output(path, render(rows))
    if flags.json:
        print(json.dumps(sheets.document(rows, jobs), indent=1))
    else:
        print("\n".join(sheets.as_text(rows, jobs, flags.each_class)))
    if baseline and flags.update_baseline:
        known = _shrunk(known, rows, baseline, session.discovered.is_narrowed)
    return _check(rows, known, notify) if flags.check or flags.update_baseline else ExitCode.PASSED


def _jobs(session: Session, notify: Notices) -> list[ci_jobs.Scheduled]:
    if (job := session.plan.job).device:
        return [ci_jobs.single(job)]
    if not (stated := session.settings.ci.jobs):
        notify("testrunner.yaml lists no ci jobs, so these are the usual ones for cpu and cuda")
    return ci_jobs.resolve(stated or ci_jobs.USUAL, session.project)


def _rows(session: Session, jobs: Sequence[ci_jobs.Scheduled], notify: Notices) -> list[Row]:
    found, suite = session.discovered, session.discovered.suite
    # A PyTorch checkout runs some groups of files only with an option.
    files = found.picks if found.is_narrowed or not found.dropin else suite.files
    built = (suite.root / SOURCES[name] for name in map(suite.name, files) if name in SOURCES)
    sources = [file for file in (*files, *built) if file.suffix == ".py"]
    census = Census(suite, session.workers.template.slow_tests)
    entries = census.entries(sources, () if found.is_narrowed else suite.blocked)
    seconds = _timer(session, notify)
    return [examine(entry, jobs, seconds, session.request.flags.slow) for entry in entries]


def _timer(session: Session, notify: Callable[[str], None]) -> Seconds:
    suite = session.discovered.suite
    recorded = history_of(session.project, session.settings).smoothed()

    @cache
    def times(job: Job) -> dict[str, ByClass]:
        jobs = sorted(
            recorded, key=lambda name: (name == job.name, name.endswith(f" {job.device}"))
        )
        local = {f.removesuffix(".py"): c for name in jobs for f, c in recorded[name].items()}
        return {**local, **read_durations(session.project, session.settings, job, notify).classes}

    def seconds(entry: Entry, job: Job) -> float | None:
        file = entry.runs_through or entry.file
        names = (suite.name(suite.rootdir / file), file.removesuffix(".py"))
        classes = next((times(job)[name] for name in names if name in times(job)), {})
        return classes.get(entry.name + str(job.device_type).upper(), classes.get(entry.name))

    return seconds


def _shrunk(
    known: dict[str, list[str]], rows: Sequence[Row], path: str, is_narrowed: bool
) -> dict[str, list[str]]:
    """A new baseline takes all that is found. After that, entries only go."""
    found = {row.entry.id: row.problems for row in rows}
    if os.path.exists(path):
        unseen = known if is_narrowed else {}
        found = {
            name: [x for x in problems if x in found.get(name, unseen.get(name, ()))]
            for name, problems in known.items()
        }
    write_baseline(path, _SECTION, found)
    return found


def _check(rows: Sequence[Row], known: dict[str, list[str]], notify: Notices) -> ExitCode:
    new = mended = 0
    for row in rows:
        entry, allowed = row.entry, known.get(row.entry.id, ())
        mended += len(set(allowed).difference(row.problems))
        for problem in (problem for problem in row.problems if problem not in allowed):
            new += 1
            place = f"{os.path.relpath(entry.path)}:{entry.line}"
            print(f"{place}: {entry.name or 'its functions'}: {problem}", file=sys.stderr)
    if mended:
        notify(f"{mended} of the baseline's findings are mended; --update-baseline drops them")
    return ExitCode.FAILED if new else ExitCode.PASSED
