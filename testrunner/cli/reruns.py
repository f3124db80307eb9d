"""How to run something again: commands to print, and the recipe in a report."""

import os
import shlex
from pathlib import Path

from testrunner.cli.job import job_arguments
from testrunner.cli.session import Session
from testrunner.commands import as_target, command_line, from_cwd
from testrunner.execution.cores import usable_cores
from testrunner.machine import describe_machine
from testrunner.metadata import Isolation
from testrunner.model import Diagnosis, Verdict, without_parameters
from testrunner.option_values import Harmless, as_typed
from testrunner.recipe import Recipe, portable_variables
from testrunner.settings import files


def rerun_command(session: Session) -> list[str]:
    """With a test's path and id, this runs it as the session does."""
    request, flags = session.request, session.request.flags
    rerun = [*_variables(session), *request.program, *job_arguments(request)]
    if session.project.is_elsewhere:
        rerun += ["--root", os.path.relpath(session.project.root)]
    if flags.fork is False:
        rerun.append("--no-fork")
    if flags.reset is False:
        rerun.append("--no-reset")
    for name in ("isolation", "on_leak", "leak_baseline", "expected_failures"):
        if value := getattr(flags, name):
            rerun += [f"--{name.replace('_', '-')}", str(value)]
    if flags.test_timeout is not None:
        rerun += ["--test-timeout", f"{flags.test_timeout:g}"]
    if session.discovered.pytest_args:
        rerun += ["--", *_recorded(session)]
    return rerun


def _variables(session: Session) -> list[str]:
    """Those of the job, which the shell that the command is pasted into will lack."""
    variables = portable_variables(session.python.environment, session.settings.record_env)
    words = [f"{name}={value}" for name, value in variables.items() if name in os.environ]
    return ["env", *words] if words and os.name == "posix" else []


def _recorded(session: Session) -> tuple[str, ...]:
    surveyed = session.discovered.surveyed
    harmless = Harmless(session.settings.record_options, surveyed.choices if surveyed else {})
    return harmless.recorded(session.discovered.pytest_args)


def as_shown(session: Session, text: str) -> str:
    """Gives a command back the values that its user has typed, unless the log may be public."""
    recorded, typed = _recorded(session), as_typed(session.discovered.pytest_args)
    is_private = recorded != typed and not os.environ.get("CI")
    return text.replace(shlex.join(recorded), shlex.join(typed)) if is_private else text


def next_command(session: Session, report_dir: Path, victim: str, diagnosis: Diagnosis) -> str:
    if diagnosis.is_renamed:
        target = as_target(
            without_parameters(victim), session.workers.template.rootdir, os.getcwd()
        )
        return command_line(rerun_command(session), [target])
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
        pytest = [*_variables(session), python, "-m", "pytest"]
        return shlex.join([*pytest, *targets, *_recorded(session)])
    rerun = rerun_command(session)
    more = ["--no-reset"] * (not diagnosis.reset and "--no-reset" not in rerun)
    if diagnosis.is_own_doing and session.settings.isolation is not Isolation.FILE:
        more += ["--isolation", "file"] * (diagnosis.verdict is Verdict.BRITTLE)
    return command_line(rerun, more + targets)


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
        pytest_args=(*([] if keyword is None else ["-k", keyword]), *_recorded(session)),
        variables=portable_variables(session.python.environment, settings.record_env),
        machine=describe_machine(project.home, session.device_name),
    )
