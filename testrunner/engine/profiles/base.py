"""What the engine asks of a profile. The answers given here are those of plain pytest."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from testrunner import events
from testrunner.discovery.suite import Picks, Suite
from testrunner.engine.request import Request
from testrunner.errors import UsageError
from testrunner.execution.fork_client import Variables
from testrunner.execution.interpreter import Interpreter, interpreter
from testrunner.execution.survey import Survey
from testrunner.history.database import History
from testrunner.model import Unit
from testrunner.planning.durations import Durations
from testrunner.protocol import Configured, Conventions, Search, Surveyed
from testrunner.pytorch.briefing import Briefing
from testrunner.reporting.plans import print_units
from testrunner.selection import Job
from testrunner.settings import files
from testrunner.settings.backends import Backend
from testrunner.settings.files import Layer
from testrunner.support.notices import Notices


@dataclass(frozen=True)
class Discovered:
    suite: Suite
    picks: Picks
    is_narrowed: bool
    pytest_args: tuple[str, ...]  # The user's, without paths.
    configured: Configured
    surveyed: Surveyed = field(default_factory=Surveyed)


class Profile(ABC):
    briefing: Briefing
    takes_upstream_options = False
    is_one_session = True  # The reference imports all files into one process.
    needs_tests = True  # Or the exit code is 5.
    runs_all_by_default = True  # No group of files waits for an option.
    pipes_logs = False  # A line for each test is meant for the logs, and not for the console.
    sums_coverage = False  # Over several calls of the runner.
    fallback_path: str | None = None  # Goes last on `sys.path`.
    conventions = Conventions()
    python_flags: tuple[str, ...] = ()
    cold_variables: Variables = ()  # They make the cold trial of a failure say more.

    def __init__(
        self, request: Request, scratch: Path, notify: Notices, defaults: Layer, stated: Layer
    ) -> None:
        """The project's files beat the `defaults`, and only flags beat what is `stated`."""
        self.request = request
        self.project = project = request.project
        self.cwd = Path.cwd()
        self.scratch = scratch
        self.notify = notify
        flags = {**stated, **request.settings}
        self.settings = files.resolve(
            project.profile, project.file, request.config, flags, defaults
        )
        self.history = History(self.settings.history, self.project.state)
        self.job = self._job()  # As stated, before the machine is asked about its device.

    @staticmethod
    def is_entry(file_id: str) -> bool:
        """Whether it stands for something to run that is no file."""
        return False

    @abstractmethod
    def discover(self, survey: Callable[[Search], Survey]) -> Discovered: ...

    @cached_property
    def python(self) -> Interpreter:
        settings, name = self.settings, "PYTHONHASHSEED"
        variables, seed = {**self.briefing.variables, **dict(settings.env)}, str(settings.seed)
        is_sharded = self.request.shard is None or self.request.shards > 1
        if is_sharded and name not in variables and os.environ.get(name, seed) != seed:
            self.notify(
                f"{name} is {seed} in the workers, as all shards must agree on it; --seed sets it"
            )
            variables[name] = seed
        return interpreter(self.scratch, self.cwd, self.python_flags, variables, settings.seed)

    def backend(self, device: str) -> Backend:
        known = reversed(self.settings.backends)
        return next((backend for backend in known if backend.name == device), Backend(device))

    def durations_files(self) -> list[str]:
        return [path for path in (self.settings.test_times, self.settings.class_times) if path]

    def durations(self, job: Job) -> Durations:
        paths, durations = self.durations_files(), Durations()
        for path in filter(os.path.exists, paths):
            durations.read(path, job, os.environ)
        for path in (path for path in paths if not os.path.exists(path)):
            outcome = "the other one is used alone" if durations else "files are split evenly"
            self.notify(f"there is no durations file {path}, so {outcome}")
        return durations

    def planned(self, unit: Unit, source: str) -> Unit:
        return unit

    def sliced(self, unit: Unit) -> list[Unit]:
        """After it has been dealt to a shard."""
        return [unit]

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        """This shard's units, ready to start. `everything` are those of all shards."""
        return tuple(own)

    def card_sharing(self) -> tuple[int, int] | None:
        """Without `--device`, on a machine with cards: the workers, and the cards they lease."""
        return None

    def workers_per_card(self, visibility: str) -> int:
        return 1

    def sharing_variables(self, workers: int) -> dict[str, str]:
        """For each of so many that share a card."""
        return {}

    def print_dry_run(self, job: Job, units: Sequence[Unit], seconds: float) -> None:
        print(f"Would run {job}:")
        print_units(units)

    def check_before_running(self, units: Sequence[Unit]) -> None:  # noqa: B027
        pass

    def consumers(self, units: Sequence[Unit]) -> Iterable[events.Consumer]:
        return ()

    def publish_coverage(self, report_dir: Path) -> None:  # noqa: B027
        pass

    def _job(self) -> Job:
        settings, every = self.settings, self.request.every
        config = self.request.config and files.config_name(self.request.config)
        if every and settings.frequencies and every not in settings.frequencies:
            raise UsageError(f"--every: this job takes no {every} tests; use --config periodic")
        frequencies = (every,) if every else settings.frequencies
        device = settings.device or ("cpu" if config or settings.device_count else None)
        return Job(config, device, settings.device_count or 1, frequencies, settings.hardware)
