"""All that was asked, validated and frozen."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from testrunner.discovery.suite import Target, find_target
from testrunner.errors import UsageError
from testrunner.metadata import Frequency
from testrunner.planning.plan import Plan
from testrunner.pytorch.script_options import OF_A_JOB, UpstreamOptions
from testrunner.selection import Job
from testrunner.settings import layers
from testrunner.settings.model import Settings
from testrunner.settings.project import Project, locate
from testrunner.support.seeds import draw_seed, varied

_INTERACTIVE = ("-s", "--pdb", "--trace", "--capture=no")


@dataclass(frozen=True)
class Request:
    program: tuple[str, ...]  # How the user starts the runner.
    own_options: tuple[str, ...] = ()  # The runner's, which a conftest may define as well.
    given: tuple[tuple[str, ...], ...] = ()  # The words of those that a conftest may want too.
    notes: tuple[str, ...] = ()  # To tell the user.

    # What the command needs of the engine.
    runs_tests: bool = True
    is_reported: bool = False  # By pytest's plugins too.
    is_for_merge: bool = False  # Its session hears what a job's shards have reported.
    detects_devices: bool = True
    reads_durations: bool = True
    splits_files: bool = False
    imports_apart: bool = False  # Its trials import only the files that they name.
    stores_lists: bool = False  # Those of a checkout's script.

    # The job.
    root: str | None = None
    profile: str | None = None
    located: Project | None = None  # For one of the job's other roots.
    config: str | None = None
    every: Frequency | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # They beat those of any file.
    upstream: UpstreamOptions = field(default_factory=UpstreamOptions)

    # Which of its tests.
    targets: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # With `--pyargs`, the targets as they were typed.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    keyword: str | None = None
    last_failed: bool = False
    only_expected_failures: bool = False
    changed: bool = False
    changed_since: str | None = None
    changed_first: str | None = None
    pytest_args: tuple[str, ...] = ()
    unsure: tuple[int, ...] = ()  # Indexes of those that may be a plugin's value or a path.
    shard: int | None = 1  # None takes them all.
    shards: int = 1
    target_time: float | None = None  # If given, as many shards as end within it.
    plan: tuple[str, Plan] | None = None  # With the file that it was read from.
    queue: str | None = field(default=None, repr=False)  # A URL, perhaps with a password.
    build: str | None = None
    queue_lease: float | None = None

    # How to run them.
    max_failures: int | None = None
    deadline: float | None = None  # Seconds,
    began: float = field(default_factory=time.monotonic)  # from this moment.
    is_repeated: bool = False  # Until it fails, so no failure is excused.
    dry_run: bool = False
    inquiry: tuple[str, ...] = ()  # Options such as `--fixtures`, in the place of a run.
    dist: str | None = None
    plugin_seeds: tuple[tuple[str, int], ...] = ()
    rerun_disabled_tests: bool = False
    threads_as_on: tuple[int, int] | None = None  # The cores and workers of a recorded run.
    drawn_seed: int = field(default_factory=draw_seed)  # For where no seed is stated.
    round: int = 0  # Of `watch`. Each has a seed of its own.

    # What to tell and to write.
    verbose: int = 0
    quiet: int = 0
    slowest: int | None = None
    report_dir: str | None = None
    junitxml: str | None = None
    update_leak_baseline: bool = False
    update_expected_failures: bool = False

    @cached_property
    def project(self) -> Project:
        if self.located:
            return self.located
        if self.packages:  # Where they are installed is no project's place.
            return locate(self.root, self.profile, [])
        unsure = (self.pytest_args[index] for index in self.unsure)
        found = map(find_target, [*self.targets, *(word for word in unsure if ".py" in word)])
        return locate(self.root, self.profile, [target.path for target in found if target])

    @property
    def has_peers(self) -> bool:
        """It shares a build with other runners."""
        return self.queue is not None and self.build is not None

    @property
    def is_sharded(self) -> bool:
        """Other commands have parts of the same job, and must collect the same tests."""
        return self.shard is None or self.shards > 1 or self.has_peers or self.plan is not None

    @property
    def is_by_change(self) -> bool:
        """It leaves out the files that no change can reach."""
        return self.changed or self.changed_since is not None

    @property
    def is_interactive(self) -> bool:
        return any(arg in _INTERACTIVE for arg in self.pytest_args)

    def narrowing(self, targets: Iterable[Target]) -> list[str]:
        """Its words for some of the job's files, as they would be in any checkout."""
        words = []
        for target in targets:
            path = Path(os.path.relpath(target.path, self.project.home)).as_posix()
            words.append(f"{path}::{target.inner}" if target.inner else path)
        words += (f"--include={name}" for name in self.include)
        return words + [f"--exclude={name}" for name in self.exclude]

    def stating(self, **settings: Any) -> "Request":
        return replace(self, settings={**self.settings, **settings})

    def defaulting(self, **settings: Any) -> "Request":
        """With those of these settings that it does not state. None stands for no value."""
        known = {name: value for name, value in settings.items() if value is not None}
        return replace(self, settings={**known, **self.settings})

    def resolve(self, defaults: layers.Layer, stated: layers.Layer) -> Settings:
        """The project's files beat the `defaults`, and only flags beat what is `stated`."""
        project, flags = self.project, {**stated, **self.settings}
        return layers.resolve(project.profile, project.file, self.config, flags, defaults)

    def seed(self, settings: Settings) -> int:
        if settings.seed is not None:
            return settings.seed
        if self.is_sharded:
            return varied(0, self.drawn_seed)
        return varied(self.drawn_seed, self.round)

    def job(self, settings: Settings) -> Job:
        """As stated, before the machine is asked about its device."""
        config, every = self.config and layers.config_name(self.config), self.every
        if every and settings.frequencies and every not in settings.frequencies:
            raise UsageError(f"--every: this job takes no {every} tests; use --config periodic")
        frequencies = (every,) if every else settings.frequencies
        device = settings.device or ("cpu" if config or settings.device_count else None)
        return Job(config, device, settings.device_count or 1, frequencies, settings.hardware)

    def job_arguments(self) -> list[str]:
        """The flags that make another command line mean the same job."""
        stated = {**vars(self), **self.settings}
        arguments = [f"--hardware={kind}" for kind in stated.get("hardware", ())]
        arguments += [f"--frequency={tier}" for tier in stated.get("frequencies", ())]
        for name in ("root", "profile", "config", "device", "device_count", "every"):
            if stated.get(name) is not None:
                arguments += [f"--{name.replace('_', '-')}", str(stated[name])]
        return arguments + [option for option in OF_A_JOB if option in self.upstream]
