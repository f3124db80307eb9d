"""A request is all that the user and the command have asked for, validated and frozen."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from testrunner.discovery.suite import Target, find_target
from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.metadata import Frequency
from testrunner.planning.plan import Plan
from testrunner.pytorch.script_options import JOB_OPTIONS, UpstreamOptions
from testrunner.selection import Job
from testrunner.settings import layers
from testrunner.settings.model import Settings
from testrunner.settings.project import Project, locate
from testrunner.support.records import frozen
from testrunner.support.seeds import draw_seed, varied

_INTERACTIVE = ("-s", "--pdb", "--trace", "--capture=no")


@frozen
class EngineMode:
    """Says what the command needs of the engine."""

    runs_tests: bool = True
    is_reported: bool = False  # The run is reported, by pytest's plugins too.
    is_for_merge: bool = False  # The session hears what a job's shards have reported.
    detects_devices: bool = True
    reads_durations: bool = True
    splits_files: bool = False
    imports_apart: bool = False  # Trials import only the files that they name.
    stores_lists: bool = False  # The lists of a checkout's script are going to be stored.


@frozen
class SelectionOptions:
    """Says which of the job's tests are wanted."""

    targets: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # With `--pyargs`, these are the targets as they were typed.
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    keyword: str | None = None
    last_failed: bool = False
    only_expected_failures: bool = False
    changed: bool = False
    changed_since: str | None = None
    changed_first: str | None = None

    @property
    def is_by_change(self) -> bool:
        """Whether the files that no change can reach are left out."""
        return self.changed or self.changed_since is not None


@frozen
class ShardingOptions:
    """Says how the job is spread over machines: by shards, or by a queue."""

    shard: int | None = 1  # None takes all shards.
    shards: int = 1
    target_time: float | None = None  # This asks for as many shards as end within it.
    plan: tuple[str, Plan] | None = None  # The text is the path that the plan was read from.
    queue: str | None = field(default=None, repr=False)  # The URL may hold a password.
    build: str | None = None
    queue_lease: float | None = None

    @property
    def has_peers(self) -> bool:
        """Whether the run shares a build with other runners."""
        return self.queue is not None and self.build is not None

    @property
    def is_sharded(self) -> bool:
        """Whether other commands have parts of the same job, and must collect the same tests."""
        return self.shard is None or self.shards > 1 or self.has_peers or self.plan is not None


@frozen
class RunningOptions:
    """Says how the tests are run."""

    max_failures: int | None = None
    deadline: float | None = None  # It is in seconds from `began`.
    began: float = field(default_factory=time.monotonic)
    is_repeated: bool = False  # The run is repeated until it fails, so no failure is excused.
    dry_run: bool = False
    inquiry: tuple[str, ...] = ()  # Options such as `--fixtures` take the place of a run.
    dist: str | None = None
    plugin_seeds: tuple[tuple[str, int], ...] = ()
    rerun_disabled_tests: bool = False
    threads_as_on: tuple[int, int] | None = None  # A recorded run had so many cores and workers.


@frozen
class OutputOptions:
    """Says what is printed and written."""

    verbose: int = 0
    quiet: int = 0
    slowest: int | None = None
    report_dir: str | None = None
    junitxml: str | None = None
    update_leak_baseline: bool = False
    update_expected_failures: bool = False


@frozen
class Request:
    program: tuple[str, ...]  # The user starts the runner with these words.
    own_options: tuple[str, ...] = ()  # A conftest may define these options of the runner's too.
    given: tuple[tuple[str, ...], ...] = ()  # A conftest may want these options and values too.
    pytest_args: tuple[str, ...] = ()
    unsure: tuple[int, ...] = ()  # At these indexes, `pytest_args` has a plugin's value or a path.
    notes: tuple[str, ...] = ()  # The user is told these.

    # These fields name the project and the job.
    root: str | None = None
    profile: str | None = None
    located: Project | None = None  # It is set for one of the job's other roots.
    config: str | None = None
    every: Frequency | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # They beat those of any file.
    upstream: UpstreamOptions = field(default_factory=UpstreamOptions)
    drawn_seed: int = field(default_factory=draw_seed)  # It serves where no seed is stated.
    round: int = 0  # Each round of `watch` has a seed of its own.

    mode: EngineMode = field(default_factory=EngineMode)
    selection: SelectionOptions = field(default_factory=SelectionOptions)
    sharding: ShardingOptions = field(default_factory=ShardingOptions)
    running: RunningOptions = field(default_factory=RunningOptions)
    output: OutputOptions = field(default_factory=OutputOptions)

    def with_mode(self, **changes: bool) -> "Request":
        return replace(self, mode=replace(self.mode, **changes))

    def with_selection(self, **changes: Any) -> "Request":
        return replace(self, selection=replace(self.selection, **changes))

    def with_sharding(self, **changes: Any) -> "Request":
        return replace(self, sharding=replace(self.sharding, **changes))

    def with_running(self, **changes: Any) -> "Request":
        return replace(self, running=replace(self.running, **changes))

    def with_output(self, **changes: Any) -> "Request":
        return replace(self, output=replace(self.output, **changes))

    @cached_property
    def project(self) -> Project:
        if self.located:
            return self.located
        if self.selection.packages:  # The place where they are installed is no project.
            return locate(self.root, self.profile, [])
        unsure = (self.pytest_args[index] for index in self.unsure)
        words = [*self.selection.targets, *(word for word in unsure if ".py" in word)]
        found = map(find_target, words)
        return locate(self.root, self.profile, [target.path for target in found if target])

    @property
    def is_interactive(self) -> bool:
        return any(arg in _INTERACTIVE for arg in self.pytest_args)

    def narrowing(self, targets: Iterable[Target]) -> list[str]:
        """Returns the words that pick among the job's files, as they would be in any checkout."""
        words = []
        for target in targets:
            path = Path(os.path.relpath(target.path, self.project.home)).as_posix()
            words.append(str(TestId(path, target.inner)))
        words += (f"--include={name}" for name in self.selection.include)
        return words + [f"--exclude={name}" for name in self.selection.exclude]

    def stating(self, **settings: Any) -> "Request":
        return replace(self, settings={**self.settings, **settings})

    def defaulting(self, **settings: Any) -> "Request":
        """Adds the settings that the request does not state. None stands for no value."""
        known = {name: value for name, value in settings.items() if value is not None}
        return replace(self, settings={**known, **self.settings})

    def resolve(self, defaults: layers.Layer, stated: layers.Layer) -> Settings:
        """The project's files beat the `defaults`, and only flags beat what is `stated`."""
        project, flags = self.project, {**stated, **self.settings}
        return layers.resolve(project.profile, project.file, self.config, flags, defaults)

    def seed(self, settings: Settings) -> int:
        if settings.seed is not None:
            return settings.seed
        if self.sharding.is_sharded:
            return varied(0, self.drawn_seed)
        return varied(self.drawn_seed, self.round)

    def job(self, settings: Settings) -> Job:
        """Returns the job as stated, before the machine is asked about its device."""
        config = self.config and layers.config_name(self.config)
        every = self.every
        if every and settings.frequencies and every not in settings.frequencies:
            raise UsageError(f"--every: this job takes no {every} tests; use --config periodic")
        frequencies = (every,) if every else settings.frequencies
        device = settings.device or ("cpu" if config or settings.device_count else None)
        return Job(config, device, settings.device_count or 1, frequencies, settings.hardware)

    def job_arguments(self) -> list[str]:
        """Returns the flags that make another command line mean the same job."""
        stated = {**vars(self), **self.settings}
        arguments = [f"--hardware={kind}" for kind in stated.get("hardware", ())]
        arguments += [f"--frequency={tier}" for tier in stated.get("frequencies", ())]
        for name in ("root", "profile", "config", "device", "device_count", "every"):
            if stated.get(name) is not None:
                arguments += [f"--{name.replace('_', '-')}", str(stated[name])]
        return arguments + [option for option in JOB_OPTIONS if option in self.upstream]
