"""Defines what the engine asks of a profile. The answers here are those of plain pytest."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path

from testrunner import events
from testrunner.discovery.preloads import PreloadFinder
from testrunner.discovery.suite import Picks, Suite
from testrunner.engine.profiles.briefing import Briefing
from testrunner.engine.request import Request
from testrunner.execution.devices import Devices
from testrunner.execution.processes.fork_client import Variables
from testrunner.execution.processes.interpreter import HASH_SEED, Interpreter, interpreter
from testrunner.execution.processes.session import Session
from testrunner.execution.undo.restorer import Restorer
from testrunner.execution.undo.undo_record import restoring
from testrunner.history.database import History
from testrunner.model.units import Unit
from testrunner.planning.durations import Durations
from testrunner.protocol.to_worker import Assignment, Conventions
from testrunner.protocol.with_script import Answer, Question
from testrunner.protocol.with_session import Configured, Found, Search
from testrunner.reporting import layout
from testrunner.reporting.option_values import option_values
from testrunner.reporting.text.plans import print_units
from testrunner.selection import Job
from testrunner.settings.checkout_lists import CheckoutLists
from testrunner.settings.model import RETIRED, Settings
from testrunner.support.disk.kept import Kept
from testrunner.support.notices import Notices
from testrunner.support.records import frozen
from testrunner.support.secrets import Secrets
from testrunner.support.seeds import collection_seed

# Besides the question, it takes some of the files that are likely to run.
Ask = Callable[[Question, Sequence[Unit]], Answer]
# Starts a plain suite's session. With True, that imports no file until it is told which.
StartSession = Callable[[Search, bool], Session]


@frozen
class Discovered:
    suite: Suite
    picks: Picks
    narrowing: tuple[str, ...]  # These paths and options choose among the job's files.
    pytest_args: tuple[str, ...]  # These are the user's arguments, without paths.
    configured: Configured
    found: Found = field(default_factory=Found)  # Only a plain suite's session fills it.
    typed: tuple[str, ...] | None = None  # The user has named these paths, if pytest is asked.

    @property
    def is_narrowed(self) -> bool:
        return bool(self.narrowing)

    @property
    def own_picks(self) -> Picks:
        """The picks without the files of other roots, which never share a session with them."""
        picks = self.picks.items()
        return {file: inner for file, inner in picks if not self.suite.other_root_of(file)}


@frozen
class CardSharing:
    workers: int
    has_cuda: bool = True  # torch calls ROCm CUDA too.
    # It names the device if workers lease its cards, and do not all use the first.
    leased: str = ""


class Profile(ABC):
    briefing: Briefing
    takes_upstream_options = False  # The command line is read as `run_test.py` reads it.
    asks_pytest_for_paths = True  # pytest says which words of the command line are paths.
    pins_rootdir = False  # `location` gives pytest its rootdir.
    has_checkout_lists = False  # `migrate` has lists to store.
    is_one_session = True  # The reference imports all files into one process.
    needs_tests = True  # With no tests, the exit code is 5.
    runs_all_by_default = True  # No group of files waits for an option.
    pipes_logs = False  # A line for each test is meant for the logs, and not for the console.
    sums_coverage = False  # Coverage adds up over several calls of the runner.
    fallback_path: str | None = None  # It goes last on `sys.path`.
    conventions = Conventions()
    python_flags: tuple[str, ...] = ()
    cold_variables: Variables = ()  # They make the cold trial of a failure say more.

    def __init__(
        self, request: Request, settings: Settings, scratch: Path, notify: Notices
    ) -> None:
        self.request, self.project, self.settings = request, request.project, settings
        self.scratch, self.notify = scratch, notify
        self.secrets = Secrets({**os.environ, **dict(settings.env)})
        self.secrets.learn(option_values((*settings.pytest_args, *request.pytest_args)))
        self.seed = request.seed(settings)
        job = request.job(settings)
        self.job = replace(job, like=settings.backend(job.device).like or None)
        self.history = History(settings.history, self.project.state)
        self.cwd = Path.cwd()
        for name in settings.stated.intersection(RETIRED):
            notify(f"the setting {name} has no effect any more; remove it")

    @staticmethod
    def is_entry(file_id: str) -> bool:
        """Whether the id stands for something to run that is no file."""
        return False

    def consult(self, ask: Ask) -> None:  # noqa: B027
        """Asks a checkout's script, before anything else. The answer may change the `settings`."""

    @abstractmethod
    def discover(self, start: StartSession) -> Discovered: ...

    @cached_property
    def python(self) -> Interpreter:
        variables = {**self.briefing.variables, **dict(self.settings.env)}
        ours = str(collection_seed(self.seed))
        hash_seed = variables.get(HASH_SEED) or os.environ.get(HASH_SEED) or ours
        if self.request.sharding.is_sharded and HASH_SEED not in variables and hash_seed != ours:
            self.notify(
                f"{HASH_SEED} is {ours} in the workers, as all shards must agree on it; "
                "--seed sets it"
            )
            hash_seed = ours
        return interpreter(self.scratch, self.cwd, self.python_flags, variables, hash_seed)

    @property
    def shared_options(self) -> tuple[tuple[str, ...], ...]:
        """The runner's options, for a suite that has them too. A config's device counts as one."""
        device, request = self.settings.device, self.request
        is_from_file = device and "device" not in request.settings
        return (*request.given, ("--device", str(device))) if is_from_file else request.given

    @property
    def own_paths(self) -> tuple[str, ...]:
        """The paths that the runner writes during a run, which may lie in the project."""
        request = self.request
        paths = [str(self.scratch)]
        if request.output.report_dir:
            paths += [os.path.join(request.output.report_dir, name) for name in layout.ENTRIES]
        paths += [path for path in (request.output.junitxml, self.settings.history) if path]
        return tuple(map(os.path.abspath, paths))

    @property
    def top(self) -> Path:
        """The directory in which tests are expected to change files."""
        return self.project.home

    def restoring(self, kept: Kept) -> AbstractContextManager[Restorer]:
        return restoring(self.top, self.own_paths, self.project.state, kept, self.notify)

    @property
    def expected_failures(self) -> str:
        return self.settings.expected_failures_on(self.job.device)

    def location(self, configured: Configured) -> tuple[str, ...]:
        """Returns arguments that give the sessions of all files the same rootdir and ini file."""
        return ()

    def preload_finder(self, top: Path) -> PreloadFinder:
        root = self.project.root
        outside_package = next(
            p for p in (root, *root.parents) if not (p / "__init__.py").is_file()
        )
        search_path = dict.fromkeys([root, outside_package, top, top / "src"])
        return PreloadFinder(self.settings.preload, top, list(search_path))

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

    def planned(self, unit: Unit) -> Unit:
        return unit

    def keeps_whole(self, unit: Unit) -> bool:
        return False

    def stored_lists(self) -> CheckoutLists:
        """Returns the lists that `migrate` writes into the settings."""
        return CheckoutLists()

    def slices(self, unit: Unit) -> int:
        """Returns into how many slices the unit is cut within its shard."""
        return 1

    def launched(self, everything: Sequence[Unit], own: Sequence[Unit]) -> tuple[Unit, ...]:
        """Returns this shard's units, ready to start. `everything` are those of all shards."""
        return tuple(own)

    def assigned(self, unit: Unit, rules: Assignment) -> Assignment:
        """Adapts to this unit the assignment that all workers share."""
        return rules

    def card_sharing(self) -> CardSharing | None:
        """Says how workers share the machine's cards if no `--device` is given."""
        return None

    def workers_per_card(self, cards: Devices) -> int:
        return 1

    def workers_that_fit_on_a_card(self, workers: int) -> int:
        return workers

    def sharing_variables(self, workers: int) -> Variables:
        """Returns the variables for each of so many workers that share a card."""
        return ()

    def print_dry_run(self, job: Job, units: Sequence[Unit], seconds: float) -> None:
        print(f"Would run {job}:")
        print_units(units)

    def consumers(self, units: Sequence[Unit]) -> Iterable[events.Consumer]:
        """Returns further consumers for a run of these units. It refuses any that cannot start."""
        return ()

    def uploaders(self) -> list[events.Consumer]:
        """Returns the consumers that send off what those have written, and so come after them."""
        return []

    def publish_coverage(self, report_dir: Path) -> None:  # noqa: B027
        pass
