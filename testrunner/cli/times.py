"""`times`: durations into and out of the history."""

import json
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.cli.job import define_job, find_project, read_settings
from testrunner.cli.session import Notices, open_session
from testrunner.errors import UsageError
from testrunner.files import replacing
from testrunner.model import ExitCode
from testrunner.planning import durations
from testrunner.reporting import directory
from testrunner.reporting.history import NAME, OVERHEAD, History
from testrunner.reporting.junit_times import dotted, read_junit_times
from testrunner.settings.model import Settings
from testrunner.settings.project import Project
from testrunner.wording import counted


def execute(request: Request) -> ExitCode:
    action, *operands = request.targets or [""]
    request.targets = []
    if action == "export" and len(operands) == 1 and not request.pytest_args:
        _export(request, Path(operands[0]))
    elif action == "import" and operands:
        _import(request, list(map(Path, operands)))
    else:
        raise UsageError("times takes `export FILE` or `import PATH...`")
    return ExitCode.PASSED


def history_of(project: Project, settings: Settings) -> History:
    usual = directory.state_directory(project.home) / NAME
    return History(Path(settings.history) if settings.history else usual)


def writable_history(project: Project, settings: Settings) -> History:
    if not settings.history:
        directory.create_state_directory(directory.state_directory(project.home))
    return history_of(project, settings)


def _export(request: Request, path: Path) -> None:
    notify = Notices()
    notify.idle(request)
    project = find_project(request, notify)
    settings = read_settings(request, project)
    job = define_job(request, settings)
    jobs = history_of(project, settings).smoothed(job.name if job.device else None)
    for files in jobs.values():
        for classes in files.values():
            classes.pop(OVERHEAD, None)
    if not jobs:
        subject = f" of {job.name}" if job.device else ""
        raise UsageError(f"the history has no run{subject}; run the tests, or use `times import`")
    try:
        with replacing(path) as file:
            file.write(json.dumps(durations.document(jobs), indent=1) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    for name, files in jobs.items():
        print(f"Wrote the durations of {counted(len(files), 'file')} to {path}, for {name}")


def _import(request: Request, operands: list[Path]) -> None:
    paths = [p for o in operands for p in (sorted(o.rglob("*.xml")) if o.is_dir() else [o])]
    with open_session(request, Notices()) as session:
        suite, job = session.discovered.suite, session.plan.job
    files = {
        dotted(name): suite.file_id(file)
        for naming in (suite.name, suite.file_id)
        for file in suite.files
        for name in [naming(file)]
    }
    times, strays = read_junit_times(paths, files)
    if not times:
        raise UsageError(f"found no test of this suite in {counted(len(paths), 'XML file')}")
    writable_history(session.project, session.settings).add(job.name, times)
    others = f"; {counted(strays, 'test')} of no known file left out" if strays else ""
    print(f"Added {counted(len(times), 'file')} to the history of {job.name}{others}")
