"""Finds the suite: by PyTorch's rules in a checkout, else by asking pytest."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from testrunner.cli.arguments import Request
from testrunner.discovery.suite import Picks, Suite, pick, require_target
from testrunner.errors import UsageError
from testrunner.execution.interrupts import Interrupts
from testrunner.execution.survey import survey
from testrunner.execution.workers import Workers
from testrunner.protocol import Configured, Search, Surveyed, Task
from testrunner.pytorch.dropin import DropIn
from testrunner.settings.model import Settings
from testrunner.settings.project import Project
from testrunner.wording import counted, suggestion

_MOST_NAMED = 10


@dataclass(frozen=True)
class Discovered:
    suite: Suite
    picks: Picks
    is_narrowed: bool
    pytest_args: tuple[str, ...]  # The user's, without paths.
    location_args: tuple[str, ...]  # They give every worker the same rootdir and ini file.
    dropin: DropIn | None = None
    surveyed: Surveyed | None = None


def in_checkout(request: Request, dropin: DropIn, scratch: Path) -> Discovered:
    suite, inifile, flags = dropin.checkout.suite, dropin.checkout.inifile, request.flags
    picks = dropin.pick(list(map(suite.target, request.targets)))
    is_narrowed = bool(request.targets or flags.include or flags.exclude) or dropin.is_narrowed
    configured = Configured(
        str(suite.rootdir), str(inifile) if inifile else None, str(suite.rootdir)
    )
    location = _location_args(configured, scratch)
    return Discovered(suite, picks, is_narrowed, tuple(request.pytest_args), location, dropin)


def by_survey(
    request: Request,
    project: Project,
    settings: Settings,
    workers: Workers,
    interrupts: Interrupts,
    notify: Callable[[str], None],
) -> Discovered:
    targets = [require_target(text, project.root) for text in request.targets]
    is_guessed = not (project.root_is_stated or request.flags.include)
    search = Search(
        targets=tuple(dict.fromkeys(str(target.path) for target in targets)),
        defaults=tuple(map(str, project.default_paths)),
        needs_all=bool(request.flags.include or request.flags.exclude),
        prefers_testpaths=not project.root_is_stated,
        surroundings=str(project.home) * (is_guessed and project.default_paths != (project.home,)),
    )
    args = (*search.arguments, *workers.template.pytest_args, *request.pytest_args)
    template = replace(workers.template, task=Task.SURVEY, pytest_args=args, search=search)
    workers.launcher.pytest_args = args
    try:
        result = survey(replace(workers, template=template), interrupts)
    except UsageError as error:
        raise UsageError(f"{error}{_own_option_meant(str(error), request)}") from None

    pytest_args = list(request.pytest_args)
    if result.found:
        for directory, reason in result.found.skipped.items():
            notify(f"{os.path.relpath(directory)} is skipped: {reason}")
        paths = list(result.found.paths)
        for index in reversed(request.unsure):
            if pytest_args[index] in paths:
                paths.remove(pytest_args[index])
                targets.insert(0, require_target(pytest_args.pop(index), project.root))
    files = tuple(map(Path, result.found.files if result.found else search.arguments))
    if left_out := sorted(set(map(Path, result.around)).difference(files)):
        notify(_left_outside(left_out, project))
    _refuse_separators(files, project.home)
    configured = _anchored(result.configured, project, pytest_args)
    suite = Suite(project.root, Path(configured.rootdir), files)
    location = _location_args(configured, workers.scratch)
    flags = request.flags
    picks = pick(suite, targets, flags.include, flags.exclude, settings.exclude)
    is_narrowed = bool(targets) or search.needs_all
    return Discovered(
        suite, picks, is_narrowed, tuple(pytest_args), location, surveyed=result.found
    )


def _left_outside(files: list[Path], project: Project) -> str:
    names = [os.path.relpath(file) for file in files[:_MOST_NAMED]]
    places = " and ".join(os.path.relpath(path) for path in project.default_paths)
    return (
        f"a bare pytest would also collect {counted(len(files), 'file')} outside {places}, which "
        f"this run leaves out: {', '.join(names)}{', ...' * (len(files) > _MOST_NAMED)}; "
        "--root . takes them in, and stating any root ends this note"
    )


def _refuse_separators(files: tuple[Path, ...], home: Path) -> None:
    for file in files:
        if "::" in str(file):
            shown = os.path.relpath(file, home) if "::" not in str(home) else home
            raise UsageError(
                f"{shown}: pytest reads '::' in a path as the start of an id; rename it"
            )


def _anchored(configured: Configured | None, project: Project, args: list[str]) -> Configured:
    """With nothing to mark a rootdir, pytest's depends on where it was started. Ours must not."""
    if configured is None:
        return Configured(str(project.home), None, None)
    is_marked = configured.inifile or os.path.isfile(os.path.join(configured.rootdir, "setup.py"))
    if is_marked or any(arg.startswith("--rootdir") for arg in args):
        return configured
    return replace(configured, rootdir=str(project.home), confcutdir=configured.confcutdir or "/")


def _location_args(configured: Configured, scratch: Path) -> tuple[str, ...]:
    inifile = configured.inifile
    if inifile is None:
        # Or a worker would look for one of its own, starting from its file.
        inifile = str(scratch / "pytest.ini")
        Path(inifile).write_text("[pytest]\n")
    cut = configured.confcutdir or (configured.rootdir if configured.inifile else "/")
    return f"--rootdir={configured.rootdir}", "-c", inifile, f"--confcutdir={cut}"


def _own_option_meant(complaint: str, request: Request) -> str:
    _, found, words = complaint.partition("unrecognized arguments: ")
    option = words.split()[0].partition("=")[0] if found and words.split() else ""
    return suggestion(option, request.own_options, cutoff=0.75) if option else ""
