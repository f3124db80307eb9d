"""How to run something again: commands to print, and the recipe in a report."""

import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.cli.job import fill_in, job_arguments, take_job
from testrunner.cli.session import Session
from testrunner.commands import as_target, command_line, from_cwd
from testrunner.errors import UsageError
from testrunner.execution.cores import usable_cores
from testrunner.machine import describe_machine
from testrunner.model import Diagnosis
from testrunner.quantities import parse_count, parse_seconds
from testrunner.recipe import Recipe, portable_variables, trusted_arguments, without_secrets
from testrunner.reporting.directory import EVENTS
from testrunner.reporting.recorded import RecordedRun
from testrunner.selection import Job
from testrunner.settings import files
from testrunner.settings.model import ON_LEAK
from testrunner.settings.project import Project, locate
from testrunner.wording import unknown


def rerun_command(session: Session) -> list[str]:
    """With a test's path and id, this runs it as the session does."""
    request, flags = session.request, session.request.flags
    rerun = [*request.program, *job_arguments(request)]
    if session.project.is_elsewhere:
        rerun += ["--root", os.path.relpath(session.project.root)]
    if flags.fork is False:
        rerun.append("--no-fork")
    if flags.reset is False:
        rerun.append("--no-reset")
    for name in ("isolation", "on_leak", "leak_baseline"):
        if value := getattr(flags, name):
            rerun += [f"--{name.replace('_', '-')}", str(value)]
    if flags.test_timeout is not None:
        rerun += ["--test-timeout", f"{flags.test_timeout:g}"]
    if session.discovered.pytest_args:
        rerun += ["--", *without_secrets(session.discovered.pytest_args)]
    return rerun


def next_command(session: Session, report_dir: Path, victim: str, diagnosis: Diagnosis) -> str:
    if diagnosis.culprits:
        return showing_command(session, victim, diagnosis)
    if not diagnosis.is_cut_short:
        return ""
    target = as_target(victim, session.workers.template.rootdir, os.getcwd())
    report = from_cwd(str(report_dir), os.getcwd())
    return shlex.join([*session.request.program, "bisect", target, "--from", report])


def showing_command(session: Session, victim: str, diagnosis: Diagnosis) -> str:
    steps = (*diagnosis.order, victim)
    targets = [as_target(step, session.workers.template.rootdir, os.getcwd()) for step in steps]
    if len({step.partition("::")[0] for step in steps}) > 1:
        # The runner would give each file a process of its own.
        python = session.request.program[0] if len(session.request.program) > 1 else "python"
        given = without_secrets(session.discovered.pytest_args)
        return shlex.join([python, "-m", "pytest", *targets, *given])
    rerun = rerun_command(session)
    is_missing = not diagnosis.reset and "--no-reset" not in rerun
    return command_line(rerun, ["--no-reset"] * is_missing + targets)


def recipe_of(session: Session) -> Recipe:
    request, settings, project = session.request, session.settings, session.project
    config, keyword = request.flags.config, request.flags.keyword
    if config and files.is_file_name(config):
        config = f"./{Path(os.path.relpath(config)).as_posix()}"
    is_stated = request.flags.root or project.is_elsewhere
    cores, jobs = request.threads_as_on or (usable_cores(), session.jobs)
    return Recipe(
        config=config,
        root=Path(os.path.relpath(project.root)).as_posix() if is_stated else None,
        profile=request.flags.profile,
        fork=settings.fork,
        reset=settings.reset,
        isolation=settings.isolation,
        test_timeout=settings.test_timeout,
        on_leak=settings.on_leak,
        keep_going=settings.keep_going,
        retry=settings.retry,
        jobs=jobs,
        cores=cores,
        pytest_args=without_secrets(
            [*([] if keyword is None else ["-k", keyword]), *session.discovered.pytest_args]
        ),
        variables=portable_variables(session.environment, settings.record_env),
        machine=describe_machine(project.home, session.device_name),
    )


def adopt(
    request: Request, run: RecordedRun, file_ids: Iterable[str], notify: Callable[[str], None]
) -> None:
    """Make the request ask for these files as that run had them, but for the flags given now."""
    flags, recipe, job = request.flags, run.started.recipe, run.started.job
    if flags.root is None and recipe.root and _is_ours(Path(recipe.root), Path.cwd(), run):
        flags.root = recipe.root
    if recipe.profile in ("plain", "pytorch"):
        flags.profile = flags.profile or recipe.profile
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
    patterns = files.resolve(project.profile, project.file, None, {}).record_env
    for name in portable_variables(os.environ, patterns):
        del os.environ[name]
    os.environ.update(portable_variables(recipe.variables, patterns))
    request.targets = [str(_find(file, project, run)) for file in dict.fromkeys(file_ids)]


def _check(recipe: Recipe, job: Job, source: str) -> None:
    try:
        parse_seconds(str(recipe.test_timeout))
        for count in (recipe.jobs, recipe.cores, job.device_count):
            parse_count(str(count))
        if recipe.on_leak not in ON_LEAK:
            raise ValueError(unknown("on_leak", recipe.on_leak, ON_LEAK))
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def _find(file_id: str, project: Project, run: RecordedRun) -> Path:
    """An id starts at pytest's rootdir, which is not known yet."""
    for base in (project.home, project.root, *project.root.parents):
        if _is_ours(base / file_id, project.home, run):
            return Path(os.path.normpath(base / file_id))
    raise UsageError(
        f"{run.directory} names {file_id}, which is not here; run from the checkout, or give --root"
    )


def _is_ours(path: Path, top: Path, run: RecordedRun) -> bool:
    """A report must not point at what came with it, nor out of the checkout."""
    if "\0" in str(path) or not os.path.exists(path):
        return False
    is_inside = Path(os.path.abspath(path)).is_relative_to(top)
    report = run.directory.resolve()
    return is_inside and (
        top.resolve().is_relative_to(report) or not path.resolve().is_relative_to(report)
    )
