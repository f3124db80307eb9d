"""Sets the suite's classes against the jobs that CI runs."""

from collections.abc import Sequence
from functools import cache

from testrunner.audit.census import Census, Entry
from testrunner.audit.findings import Row, Seconds, examine
from testrunner.audit.fix import write_kinds
from testrunner.ci import jobs as ci_jobs
from testrunner.engine.engine import Engine
from testrunner.planning.durations import ByClass
from testrunner.pytorch.checkout import SOURCES
from testrunner.selection import Job
from testrunner.support.wording import counted


def audited_jobs(engine: Engine) -> list[ci_jobs.Scheduled]:
    if (job := engine.plan.job).device:
        return [ci_jobs.single(job)]
    if not (stated := engine.settings.ci.jobs):
        engine.notify(
            "testrunner.yaml lists no ci jobs, so these are the usual ones for cpu and cuda"
        )
    return ci_jobs.resolve(stated or ci_jobs.USUAL, engine.project)


def audit(engine: Engine, jobs: Sequence[ci_jobs.Scheduled], slow: float, fix: bool) -> list[Row]:
    found, suite = engine.discovered, engine.discovered.suite
    files = found.picks if found.is_narrowed or engine.profile.runs_all_by_default else suite.files
    built = (suite.root / SOURCES[name] for name in map(suite.name, files) if name in SOURCES)
    sources = [file for file in (*files, *built) if file.suffix == ".py"]
    census, seconds = Census(suite, engine.setup.template.slow_tests), _timer(engine)
    entries = census.entries(sources, () if found.is_narrowed else suite.blocked)
    rows = [examine(entry, jobs, seconds, slow) for entry in entries]
    if not fix:
        return rows
    by_file = {row.entry.path: dict[int, str]() for row in rows if row.is_confident}
    for entry in (row.entry for row in rows if row.is_confident):
        by_file[entry.path][entry.line] = entry.reading.kind
    written = sum(write_kinds(path, kinds) for path, kinds in by_file.items())
    engine.notify(f"wrote ci_hardware into {written} classes, in {counted(len(by_file), 'file')}")
    return audit(engine, jobs, slow, fix=False)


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
