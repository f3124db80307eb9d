"""Takes a stored plan's job, or a recorded run's settings, as far as they can be trusted."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from testrunner.engine.profiles import profile_of
from testrunner.engine.request import Request
from testrunner.engine.reruns import RECORDED_SETTINGS
from testrunner.errors import UsageError, blaming
from testrunner.events import Recipe
from testrunner.metadata import Isolation, parse_device
from testrunner.model.units import DIST_MODES
from testrunner.planning.plan import read_plan
from testrunner.pytorch.checkout import is_entry
from testrunner.reporting.layout import EVENTS
from testrunner.reporting.recorded import RecordedRun
from testrunner.reporting.trust import portable_variables, trusted_arguments
from testrunner.selection import Job, parse_kind
from testrunner.settings import layers
from testrunner.settings.model import ON_LEAK, PROFILES
from testrunner.settings.project import Project, locate
from testrunner.support.environment import changed
from testrunner.support.quantities import parse_count, parse_seconds
from testrunner.support.seeds import parse_seed
from testrunner.support.system import for_the_shell
from testrunner.support.wording import counted, unknown

_TEST_FILE = re.compile(r"(?:^|/)test_[^/]*\.py$|_test\.py$")


def as_planned(request: Request, path: str) -> Request:
    plan = read_plan(path)
    if (count := len(plan.shards)) != request.sharding.shards:
        raise UsageError(f"{path} has {counted(count, 'shard')}; give --shard I {count}")
    job = Job() if request.config or "device" in request.settings else plan.job
    # A name only picks among this checkout's own configs.
    config = job.config if job.config and not layers.is_file_name(job.config) else request.config
    # A plan has the seed 0 where none was stated, and each shard then draws its own.
    request = _with_job(request, job, plan.seed or None, path)
    return replace(request, config=config).with_sharding(plan=(path, plan))


@contextmanager
def as_recorded(
    request: Request, run: RecordedRun, file_ids: Iterable[str], rest: Iterable[str] = ()
) -> Iterator[Request]:
    """Asks for these files as that run had them, with its variables, but for the flags given now.

    `rest` are the other files of its job, which its session has imported too.
    """
    recipe, job = run.started.recipe, run.started.job
    source = f"{run.directory / EVENTS}:1"
    notes = list(request.notes)
    file_ids = list(dict.fromkeys(file_ids))
    profile = request.profile or (recipe.profile if recipe.profile in PROFILES else None)
    real_files = [file for file in file_ids if not is_entry(file)]
    root = request.root or _recorded_root(run, real_files, profile, notes.append)
    project = locate(root, profile, [])
    config = recipe.config
    if config and layers.is_file_name(config) and not _is_ours(Path(config), Path.cwd(), run):
        notes.append(f"the run's config {config} is no file of this checkout; --config names one")
        config = None
    request = _with_job(request, job, run.started.seed, source)
    _check(recipe, job, source)
    settings = {name: getattr(recipe, name) for name in RECORDED_SETTINGS}
    settings["fork"] = None if recipe.fork else False  # A report can only turn forking off.
    settings["device_count"] = job.device_count if job.device else None

    if recipe.isolation is Isolation.FILE and not recipe.is_isolation_stated:
        del settings["isolation"]

    trusted, others = trusted_arguments(recipe.pytest_args)
    if others := [word for word in others if word not in request.pytest_args]:
        notes.append(
            f"not taken from the report: {for_the_shell(others)}; to use that, give it after --"
        )
    targets, location = _targets(run, file_ids, rest, project)
    patterns = project.common_settings().record_env
    here = portable_variables(os.environ, patterns)
    ours = dict.fromkeys(name for name in here if name not in recipe.hidden_variables)
    if unset := [name for name in recipe.hidden_variables if name not in os.environ]:
        notes.append(
            f"that run had {', '.join(unset)}, whose values were not recorded; set them here, "
            "and list in record_env those that are no secret"
        )
    with changed({**ours, **portable_variables(recipe.variables, patterns)}):
        request = replace(
            request.defaulting(**settings),
            notes=tuple(notes),
            root=root,
            profile=profile,
            config=request.config or config,
            pytest_args=(*request.pytest_args, *trusted, *location),
        )
        yield request.with_selection(targets=targets).with_running(
            plugin_seeds=request.running.plugin_seeds or tuple(recipe.plugin_seeds.items()),
            dist=recipe.dist if recipe.dist in DIST_MODES else None,
            threads_as_on=(recipe.cores, recipe.jobs),
        )


def _with_job(request: Request, job: Job, seed: int | None, source: str) -> Request:
    """A stored job is checked as flags are."""
    with blaming(source, ValueError):
        return request.defaulting(
            device=job.device and parse_device(job.device),
            frequencies=job.frequencies or None,
            hardware=tuple(map(parse_kind, job.hardware)) or None,
            seed=None if seed is None else parse_seed(str(seed)),
        )


def _targets(
    run: RecordedRun, file_ids: list[str], rest: Iterable[str], project: Project
) -> tuple[tuple[str, ...], list[str]]:
    """Returns the targets, and any option that pytest needs for the ids to begin as they did."""
    profile = profile_of(project)
    targets = []
    rootdir = None
    if profile.is_one_session:
        here = (f for f in rest if _TEST_FILE.search(f) and _rootdir_of(f, project, run))
        file_ids = sorted({*file_ids, *here})
    for file in file_ids:
        if profile.is_entry(file):
            targets.append(file)
        elif rootdir := _rootdir_of(file, project, run):
            targets.append(os.path.normpath(rootdir / file))
        else:
            advice = "run from the checkout, or give --root"
            raise UsageError(f"{run.directory} names {file}, which is not here; {advice}")
    if profile.pins_rootdir or {project.home, Path.cwd()} == {rootdir}:
        return tuple(targets), []
    return tuple(targets), [f"--rootdir={rootdir}"]


def _recorded_root(
    run: RecordedRun, file_ids: list[str], profile: str | None, notify: Callable[[str], None]
) -> str | None:
    """Returns the recorded root, if it is inside this directory.

    Otherwise it is the very place of the run, if that is where the tests are.
    """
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
    with blaming(source, ValueError):
        parse_seconds(str(recipe.test_timeout))
        for count in (recipe.jobs, recipe.cores, job.device_count):
            parse_count(str(count))
        if recipe.on_leak not in ON_LEAK:
            raise ValueError(unknown("on_leak", recipe.on_leak, ON_LEAK))


def _rootdir_of(file_id: str, project: Project, run: RecordedRun) -> Path | None:
    """Returns the directory from which the id starts, if the file is in this project."""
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
