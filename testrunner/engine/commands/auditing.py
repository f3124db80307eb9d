"""Sets the suite's classes against the jobs that CI runs."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from testrunner.audit import waste
from testrunner.audit.census import Census, Entry
from testrunner.audit.codebase import Codebase
from testrunner.audit.findings import Audit, Seconds, examine
from testrunner.audit.fix import write_labels
from testrunner.audit.labels import Labeller
from testrunner.audit.runs import Runs
from testrunner.audit.spelling import Label
from testrunner.ci import jobs as ci_jobs
from testrunner.engine.engine import Engine
from testrunner.errors import UsageError
from testrunner.planning.durations import ByClass
from testrunner.pytorch.checkout import SOURCES
from testrunner.selection import Job
from testrunner.support.wording import counted


def audit(engine: Engine, reports: Sequence[str], slow: float, fix: bool) -> tuple[Audit, bool]:
    """Returns the audit after any fix, and whether all labels could be written."""
    code, runs = Codebase(engine.discovered.suite), _read_runs(engine, reports)
    gc.disable()  # It would search the syntax trees again and again, and they have no cycles.
    try:
        is_written = True
        if fix:
            is_written = _fix(engine, code, _audit(engine, code, runs, slow))
        return _audit(engine, code, runs, slow), is_written
    finally:
        gc.enable()


def _audit(engine: Engine, code: Codebase, runs: Runs, slow: float) -> Audit:
    found, suite = engine.discovered, engine.discovered.suite
    files = found.picks if found.is_narrowed or engine.profile.runs_all_by_default else suite.files
    built = (suite.root / SOURCES[name] for name in map(suite.name, files) if name in SOURCES)
    sources = [file for file in (*files, *filter(Path.exists, built)) if file.suffix == ".py"]
    seconds = _timer(engine)
    census = Census(suite, code, engine.setup.template.selection.slow_tests)
    entries = census.entries(sources, () if found.is_narrowed else suite.blocked)
    unreadable = {suite.file_id(Path(path)): cause for path, cause in code.unreadable.items()}
    # A label holds in every job, whichever one is audited.
    everywhere = ci_jobs.resolve(engine.settings.ci.jobs or ci_jobs.USUAL, engine.project)
    labeller = Labeller(
        code, [*everywhere, *_measured(engine, runs)], runs, bool(engine.settings.ci.jobs)
    )
    jobs = _audited(engine, everywhere)
    rows = [examine(entry, labeller.rule(entry), jobs, seconds, slow) for entry in entries]
    never_run = runs.never_run(entries, map(suite.file_id, files)) if runs.reports else []
    return Audit(jobs, rows, unreadable, runs.reports, never_run, waste.measure(runs))


def _fix(engine: Engine, code: Codebase, found: Audit) -> bool:
    by_file: defaultdict[Path, dict[str, Label]] = defaultdict(dict)
    for row in found.rows:
        if row.decision.label:
            by_file[row.entry.path][row.entry.name] = row.decision.label
    written = []
    for path, labels in by_file.items():
        try:
            write_labels(path, labels)
            code.forget(str(path))
            written.append(len(labels))
        except UsageError as error:
            engine.notify(str(error))
    total = sum(not row.entry.is_classified for row in found.rows)
    files = counted(len(written), "file")
    engine.notify(f"labelled {sum(written)} of {total} unclassified classes, in {files}")
    if any(not (row.entry.is_classified or row.is_confident) for row in found.rows):
        engine.notify(
            "-v says why each of the others is left. For more evidence, run the tests with "
            "--device cpu and on each card, and give the reports to --from"
        )
    return len(written) == len(by_file)


def _read_runs(engine: Engine, directories: Sequence[str]) -> Runs:
    runs = Runs(directories)
    for report in runs.reports:
        if not report.is_whole:
            engine.notify(
                f"{report.directory} has only a part of its job, so it is no evidence for a label; "
                "run whole files, and merge shards"
            )
        elif not report.job.device:
            engine.notify(f"{report.directory} is no evidence for a label, as it had no --device")
    return runs


def _measured(engine: Engine, runs: Runs) -> list[ci_jobs.Scheduled]:
    """Where the settings list no jobs, those of the reports exist besides the usual ones."""
    jobs = dict.fromkeys(report.job for report in runs.reports if report.job.device)
    return [] if engine.settings.ci.jobs else list(map(ci_jobs.single, jobs))


def _audited(engine: Engine, everywhere: list[ci_jobs.Scheduled]) -> list[ci_jobs.Scheduled]:
    if (job := engine.plan.job).device:
        return [ci_jobs.single(job)]
    if not engine.settings.ci.jobs:
        engine.notify(
            "testrunner.yaml lists no ci jobs, so these are the usual ones for cpu and cuda"
        )
    return everywhere


def _timer(engine: Engine) -> Seconds:
    suite, recorded = engine.discovered.suite, engine.profile.history.smoothed()

    @cache
    def times(job: Job) -> dict[str, ByClass]:
        jobs = sorted(
            recorded, key=lambda name: (name == job.name, name.endswith(f" {job.device}"))
        )
        local = {f.removesuffix(".py"): c for name in jobs for f, c in recorded[name].items()}
        return {**local, **engine.profile.durations(job).classes}

    def seconds(entry: Entry, job: Job) -> float | None:
        file = entry.runs_through or entry.file
        names = (suite.name_of(file), file.removesuffix(".py"))
        classes = next((times(job)[name] for name in names if name in times(job)), {})
        return classes.get(entry.name + str(job.device_type).upper(), classes.get(entry.name))

    return seconds
