"""Takes the settings of a recorded run, as far as a report can be trusted."""

import os
import re
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.cli.job import fill_in, take_job
from testrunner.errors import UsageError
from testrunner.pytorch.checkout import is_entry
from testrunner.quantities import parse_count, parse_seconds
from testrunner.recipe import Recipe, portable_variables, trusted_arguments
from testrunner.reporting.directory import EVENTS
from testrunner.reporting.recorded import RecordedRun
from testrunner.selection import Job
from testrunner.settings import files
from testrunner.settings.model import ON_LEAK
from testrunner.settings.project import Project, locate
from testrunner.wording import unknown

_TEST_FILE = re.compile(r"(?:^|/)test_[^/]*\.py$|_test\.py$")


def adopt(
    request: Request,
    run: RecordedRun,
    file_ids: Iterable[str],
    notify: Callable[[str], None],
    rest: Iterable[str] = (),
) -> None:
    """Make the request ask for these files as that run had them, but for the flags given now.

    `rest` are the other files of its job, which a verdict may import.
    """
    flags, recipe, job = request.flags, run.started.recipe, run.started.job
    if recipe.profile in ("plain", "pytorch"):
        flags.profile = flags.profile or recipe.profile
    file_ids = list(dict.fromkeys(file_ids))
    real_files = [file for file in file_ids if not is_entry(file)]
    flags.root = flags.root or _recorded_root(run, real_files, flags.profile, notify)
    project = locate(flags.root, flags.profile, [])
    config = recipe.config
    if config and files.is_file_name(config) and not _is_ours(Path(config), Path.cwd(), run):
        notify(f"the run's config {config} is no file of this checkout; --config names one")
        config = None
    source = f"{run.directory / EVENTS}:1"
    take_job(request, job, run.started.seed, source)
    _check(recipe, job, source)
    plain = ("reset", "isolation", "test_timeout", "on_leak", "keep_going", "retry")
    fill_in(request, {name: getattr(recipe, name) for name in plain})
    count = job.device_count if job.device else None
    fill_in(request, {"config": config, "device_count": count, "fork": recipe.fork and None})
    request.threads_as_on = (recipe.cores, recipe.jobs)

    trusted, others = trusted_arguments(recipe.pytest_args)
    if others := [word for word in others if word not in request.pytest_args]:
        notify(f"not taken from the report: {shlex.join(others)}; to use that, give it after --")
    request.pytest_args += trusted
    patterns = project.common_settings().record_env
    for name in portable_variables(os.environ, patterns):
        del os.environ[name]
    os.environ.update(portable_variables(recipe.variables, patterns))
    if not project.is_pytorch:
        here = (
            file for file in rest if _TEST_FILE.search(file) and _rootdir_of(file, project, run)
        )
        file_ids = sorted({*file_ids, *here})
    _name_files(request, run, file_ids, project)


def _name_files(request: Request, run: RecordedRun, file_ids: list[str], project: Project) -> None:
    request.targets, rootdir = [], None
    for file in file_ids:
        if project.is_pytorch and is_entry(file):
            request.targets.append(file)
            continue
        if (rootdir := _rootdir_of(file, project, run)) is None:
            advice = "run from the checkout, or give --root"
            raise UsageError(f"{run.directory} names {file}, which is not here; {advice}")
        request.targets.append(os.path.normpath(rootdir / file))
    if rootdir != project.home and not project.is_pytorch:
        request.pytest_args.append(f"--rootdir={rootdir}")


def _recorded_root(
    run: RecordedRun, file_ids: list[str], profile: str | None, notify: Callable[[str], None]
) -> str | None:
    """One inside this directory; else the very place of the run, if that is where the tests are."""
    started, stated = run.started, run.started.recipe.root
    if stated and _is_ours(Path(stated), Path.cwd(), run):
        return stated
    here = locate(None, profile, [])
    is_same_command = stated and started.cwd == os.getcwd()
    if not is_same_command and all(_rootdir_of(file, here, run) for file in file_ids):
        return None
    rootdir = Path(started.rootdir)
    for file in file_ids:
        if (
            ".." in file
            or not _TEST_FILE.search(file)
            or not _is_ours(rootdir / file, rootdir, run)
        ):
            return None
    root = os.path.normpath(os.path.join(started.cwd, stated or rootdir))
    if not _is_ours(Path(root), rootdir, run):
        return None
    notify(f"the tests are taken from {root}, where that run had them; --root names another place")
    return root


def _check(recipe: Recipe, job: Job, source: str) -> None:
    try:
        parse_seconds(str(recipe.test_timeout))
        for count in (recipe.jobs, recipe.cores, job.device_count):
            parse_count(str(count))
        if recipe.on_leak not in ON_LEAK:
            raise ValueError(unknown("on_leak", recipe.on_leak, ON_LEAK))
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def _rootdir_of(file_id: str, project: Project, run: RecordedRun) -> Path | None:
    """Where the id starts, if the file is in this project."""
    bases = (project.home, project.root, *project.root.parents)
    return next((base for base in bases if _is_ours(base / file_id, project.home, run)), None)


def _is_ours(path: Path, top: Path, run: RecordedRun) -> bool:
    """A report must not point at what came with it, nor out of the checkout."""
    if "\0" in str(path) or not os.path.exists(path):
        return False
    is_inside = Path(os.path.abspath(path)).is_relative_to(top)
    report = run.directory.resolve()
    return is_inside and (
        top.resolve().is_relative_to(report) or not path.resolve().is_relative_to(report)
    )
