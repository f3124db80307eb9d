"""Imports into and exports from the history and the lists, outside of a run."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from testrunner import events
from testrunner.engine.engine import Engine
from testrunner.engine.request import Request
from testrunner.errors import UsageError, blaming
from testrunner.history import uses
from testrunner.history.database import History, Times
from testrunner.history.junit_times import dotted, read_junit_times
from testrunner.history.measured_durations import file_times
from testrunner.history.record import RunRecord
from testrunner.history.trends import Trends, read_trends
from testrunner.model.results import Status
from testrunner.planning import durations
from testrunner.planning.plan import read_plan
from testrunner.pytorch import published
from testrunner.reporting import layout
from testrunner.reporting.expected import Review
from testrunner.reporting.recorded import distinct_runs, open_report
from testrunner.reporting.trust import selecting_arguments
from testrunner.settings import layers
from testrunner.settings.expected_failures import ExpectedFailures, Machine
from testrunner.settings.project import Project
from testrunner.support.disk.files import read_object, write_json
from testrunner.support.wording import counted


def export_times(request: Request, path: str) -> dict[str, Times]:
    """Writes the history's durations to a file, and returns them by job."""
    settings = request.resolve({}, {})
    job = request.job(settings)
    history = History(settings.history, request.project.state)
    name = job.name if job.device else None
    if not (jobs := history.smoothed(name)):
        subject = f" of {name}" if name else ""
        raise UsageError(f"the history has no run{subject}; run the tests, or use `times import`")
    classes: dict[str, Times] = {job: {} for job in jobs}
    setups: dict[str, Times] = {job: {} for job in jobs}
    startups: dict[str, dict[str, float]] = {job: {} for job in jobs}
    for job_name, times in jobs.items():
        for file, samples in times.items():
            known = file_times(samples)
            classes[job_name][file] = known.classes
            if known.setups:
                setups[job_name][file] = known.setups
            if known.startup is not None:
                startups[job_name][file] = known.startup
    used = uses.document(uses.newest(history, name))
    write_json(path, {**durations.document(classes, startups, setups), "uses": used})
    return jobs


def import_times(engine: Engine, given: Sequence[Path]) -> tuple[int, int]:
    """Imports durations from JUnit XML.

    Returns for how many files, and how many tests belong to none.
    """
    paths = [p for top in given for p in (sorted(top.rglob("*.xml")) if top.is_dir() else [top])]
    suite = engine.discovered.suite
    namings = (suite.name, suite.file_id)
    by_name = {dotted(name(file)): suite.file_id(file) for name in namings for file in suite.files}
    times, strays = read_junit_times(paths, by_name)
    if not times:
        raise UsageError(f"found no test of this suite in {counted(len(paths), 'XML file')}")
    engine.profile.history.add(engine.plan.job.name, times)
    return len(times), strays


def import_reports(history: History, names: Sequence[str]) -> int:
    """Imports the oldest run first, and no shard whose merged run is among them.

    Returns how many were new.
    """
    starts = distinct_runs(names)
    added = 0
    for name in sorted(starts, key=lambda name: starts[name].began):
        started, stream = open_report(name)
        record = RunRecord()
        last = None
        record(started)
        for last in stream:
            record(last)
        has_passed = isinstance(last, events.RunFinished) and last.status is Status.PASSED
        is_whole = not (started.is_partial or selecting_arguments(started.recipe.pytest_args))
        timed = started.estimates if is_whole else ()
        if record.save(history, has_passed, lambda _: None, timed):
            added += 1
    return added


def update_expected_failures(report: str, project: Project, path: str | None) -> list[str]:
    """Updates the list at `path`, or else the recorded job's. Returns the notes for the user."""
    started, stream = open_report(report)
    if not path:
        settings = layers.resolve(project.profile, project.file, started.recipe.config, {})
        path = settings.expected_failures_on(started.job.device)
    machine = Machine(started.recipe.device_name, started.recipe.platform)
    plan = os.path.join(report, layout.PLAN)
    is_narrowed = started.is_partial or not os.path.exists(plan) or read_plan(plan).is_narrowed
    review = Review(
        ExpectedFailures(path, machine, True), started.shard[1] == 1 and not is_narrowed
    )
    for event in chain([started], stream):
        review(event)
    return list(review.conclude(is_update=True))


def trends_of(history: History, job: str, quarantine: str | None) -> Trends:
    index = published.Index(published.read_disabled_list(quarantine) if quarantine else {})
    return read_trends(history, job, lambda test: bool(index.keys_for(*published.names_in(test))))


def quarantine_flaky_tests(path: str, found: Sequence[Trends]) -> int:
    """Adds the flaky tests to the file, and returns how many are new in it.

    Victims are not added, since they need their polluters mended.
    """
    entries = {}
    if os.path.exists(path):
        # This only checks the file, since what it returns lacks the issue numbers.
        published.read_disabled_list(path)
        entries = read_object(path, "a disabled-test list", is_edited=True)
    before = len(entries)
    for job in found:
        for test in job.flaky:
            owner, method = published.names_in(test.id)
            reason = f"flaky in {test.failures} of {test.runs} runs of {job.job}"
            entries.setdefault(f"{method} (__main__.{owner})", (reason, []))
    with blaming(f"cannot write {path}", OSError):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_json(path, dict(sorted(entries.items())))
    return len(entries) - before
