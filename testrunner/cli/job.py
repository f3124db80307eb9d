"""From a request to the project, its settings and the job."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from testrunner.cli.arguments import Request, looks_like_target
from testrunner.cli.options import WITHOUT_PYTEST
from testrunner.discovery.suite import find_target, installed_path
from testrunner.errors import UsageError
from testrunner.metadata import Frequency, parse_device
from testrunner.planning.plan import read_plan
from testrunner.pytorch import environment
from testrunner.pytorch.flags import is_given
from testrunner.quantities import parse_seed
from testrunner.selection import Job, parse_kind
from testrunner.settings import files
from testrunner.settings.model import Settings
from testrunner.settings.project import Project, locate
from testrunner.wording import counted

_SETTINGS_FROM_FLAGS = (
    "device", "device_count", "fork", "jobs", "keep_going", "seed", "test_timeout", "test_times",
    "isolation", "reset", "on_leak", "leak_baseline", "retry", "retry_budget", "on_flaky",
    "on_flaky_crash", "on_order_dependent", "on_brittle", "class_times", "history",
    "unit_startup", "coverage", "coverage_source", "workers_per_device", "memory_limit",
    "expected_failures",
)  # fmt: skip
_LEGACY_OF_A_JOB = ("--dynamo", "--inductor", "--no-translation-validation")


def is_for_checkout(request: Request | None) -> bool:
    if request and request.command in WITHOUT_PYTEST:
        return False
    if request and request.command in ("repro", "times"):
        request = replace(request, targets=[])  # These are reports, which may be anywhere.
    return (_located(request) if request else locate(None, None, [])).is_pytorch


def _located(request: Request) -> Project:
    unsure = (request.pytest_args[index] for index in request.unsure)
    words = [*request.targets, *(word for word in unsure if ".py" in word)]
    found = map(find_target, words)
    return locate(request.flags.root, request.flags.profile, [t.path for t in found if t])


def find_project(request: Request, notify: Callable[[str], None]) -> Project:
    """Also settles what the words after `-x` mean, which depends on the profile."""
    flags = request.flags
    if flags.pyargs:
        request.targets = list(map(installed_path, request.targets))
    project = _located(request)
    if project.is_pytorch:
        _claim_paths(request)
    elif request.after_x and all(map(looks_like_target, request.after_x)):
        notify("-x before a path stops at the first failure, as in pytest; --exclude leaves it out")
        request.targets += request.after_x
        request.after_x = []
        flags.maxfail = 1
        project = _located(request)
    flags.exclude = [*flags.exclude, *request.after_x]
    return project


def _claim_paths(request: Request) -> None:
    """In a PyTorch checkout no survey asks pytest which words are paths, so go by their looks."""
    for index in reversed(request.unsure):
        if "::" in request.pytest_args[index] or request.pytest_args[index].endswith(".py"):
            request.targets.append(request.pytest_args.pop(index))
    request.unsure = []


def take_job(request: Request, job: Job, seed: int, source: str) -> None:
    """Fill in the flags that were not given from a stored job, which is checked as they are."""
    try:
        stored = {
            "device": job.device and parse_device(job.device),
            "frequency": [job.frequencies] if job.frequencies else None,
            "hardware": list(map(parse_kind, job.hardware)) or None,
            "seed": parse_seed(str(seed)),
        }
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None
    fill_in(request, stored)


def fill_in(request: Request, values: Mapping[str, object]) -> None:
    flags = vars(request.flags)
    flags.update({name: value for name, value in values.items() if flags[name] is None})


def load_plan(request: Request) -> None:
    flags = request.flags
    request.plan = plan = read_plan(flags.plan)
    if (count := len(plan.shards)) != flags.shard[1]:
        raise UsageError(f"{flags.plan} has {counted(count, 'shard')}; give --shard I {count}")
    is_stated = flags.config or flags.device
    take_job(request, Job() if is_stated else plan.job, plan.seed, flags.plan)
    # A name only picks among this checkout's own configs.
    if not is_stated and plan.job.config and not files.is_file_name(plan.job.config):
        flags.config = plan.job.config


def read_settings(request: Request, project: Project) -> Settings:
    flags = vars(request.flags)
    overrides = {name: flags[name] for name in _SETTINGS_FROM_FLAGS if flags.get(name) is not None}
    if flags["hardware"]:
        overrides["hardware"] = tuple(dict.fromkeys(flags["hardware"]))
    if flags["frequency"]:
        overrides["frequencies"] = tuple(
            dict.fromkeys(f for tier in flags["frequency"] for f in tier)
        )
    defaults = None
    if project.is_pytorch:
        defaults = environment.default_settings(request.flags)
        overrides = {**environment.stated_settings(request.flags), **overrides}
    return files.resolve(project.profile, project.file, flags["config"], overrides, defaults)


def define_job(request: Request, settings: Settings) -> Job:
    """The job as stated, before the machine is asked about its device."""
    config = request.flags.config and files.config_name(request.flags.config)
    frequencies = settings.frequencies
    every: Frequency | None = request.flags.every
    if every:
        if frequencies and every not in frequencies:
            raise UsageError(f"--every: this job takes no {every} tests; use --config periodic")
        frequencies = (every,)
    device = settings.device or ("cpu" if config or settings.device_count else None)
    return Job(config, device, settings.device_count or 1, frequencies, settings.hardware)


def job_arguments(request: Request) -> list[str]:
    """The flags that make another command line mean the same job."""
    flags = request.flags
    frequency = [str(frequency) for tier in flags.frequency or () for frequency in tier]
    arguments = [f"--hardware={kind}" for kind in flags.hardware or ()]
    arguments += [f"--frequency={tier}" for tier in frequency]
    for name in ("root", "profile", "config", "device", "device_count", "every", "seed"):
        if (value := getattr(flags, name)) is not None:
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    arguments += [option for option in _LEGACY_OF_A_JOB if is_given(flags, option)]
    return arguments
