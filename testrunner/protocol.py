"""What the controller tells workers and fork servers, and what they answer.

Both ends are always the same version of the runner, so none of this is a stored format.
"""

import os
import signal
from dataclasses import dataclass, field
from enum import Enum
from hashlib import sha256

from testrunner.events import Notice, UnitLeft, UnitSelected
from testrunner.model import Check, Leak, Result, Unit
from testrunner.selection import Job
from testrunner.support.environment import Changes

# Inherited by all that a worker starts, which tells whose a stray process is.
WORKER_VARIABLE = "TESTRUNNER_WORKER"

# Precedes the answer to a query, among whatever else the process prints.
ANSWER = "testrunner answers: "

# Asks a worker for its stacks. Tests use SIGUSR1 and SIGUSR2, but hardly the real-time signals.
DUMP_SIGNAL: int | None = (
    signal.SIGRTMIN + 7 if hasattr(signal, "SIGRTMIN") else getattr(signal, "SIGUSR2", None)
)


class Task(str, Enum):
    RUN = "run"
    COLLECT = "collect"
    REFERENCE = "reference"  # Run the tests, with nothing of the runner's but the selection.
    SURVEY = "survey"  # Find the test files, importing none.

    @property
    def runs_tests(self) -> bool:
        return self in (Task.RUN, Task.REFERENCE)


@dataclass(frozen=True)
class Workplace:
    """The private directory through which one worker and the controller talk."""

    path: str

    @property
    def assignment(self) -> str:
        return os.path.join(self.path, "assignment.json")

    @property
    def channel(self) -> str:
        return os.path.join(self.path, "channel.jsonl")

    @property
    def stop_request(self) -> str:
        return os.path.join(self.path, "stop")

    @property
    def last_build(self) -> str:
        """Shared by the run's workers: names the unit whose steps ran last."""
        return os.path.join(os.path.dirname(self.path), "last-build")

    def first_collection(self, file: str, variant: str) -> str:
        """Shared by the run's workers: the ids that the first to collect this file found."""
        digest = sha256(ascii((file, variant)).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"ids-{digest}.json")

    @property
    def generators(self) -> str:
        return os.path.join(self.path, "generators.json")

    @property
    def captures(self) -> tuple[str, str]:
        """Where pytest holds the running test's stdout and stderr."""
        return os.path.join(self.path, "stdout"), os.path.join(self.path, "stderr")


@dataclass(frozen=True)
class Search:
    """Where a survey looks, besides at the paths that pytest finds among its arguments."""

    targets: tuple[str, ...]
    defaults: tuple[str, ...]  # For when no path is named,
    needs_all: bool  # or when this says that names will be looked up in the whole suite.
    prefers_testpaths: bool  # To the defaults, if pytest's ini file has any.
    surroundings: str = ""  # Where a bare pytest would look, if that is more than the defaults.

    @property
    def arguments(self) -> tuple[str, ...]:
        """These go on pytest's command line, where they decide its ini file and rootdir."""
        return self.targets or self.defaults


@dataclass(frozen=True)
class Probe:
    """A trial of one test, after the others of the unit."""

    victim: str
    timeout: float | None = None  # For the victim.
    set_up_only: tuple[str, ...] = ()  # Their classes are set up, but they do not run.
    # If given, the last `tail` tests run only in forks, each after so many of the others.
    checkpoints: tuple[int, ...] = ()
    tail: int = 1
    passes_all: bool = False  # The session's end is told that no test has failed.


@dataclass(frozen=True)
class Measuring:
    """How to measure coverage."""

    data_file: str  # Each process adds a suffix.
    source: tuple[str, ...]


@dataclass(frozen=True)
class Conventions:
    """Where the suite's own runner differs from plain pytest, which the defaults describe."""

    runs_scripts: bool = False  # So its directory is not on `sys.path`.
    divides_files: bool = False  # Into parts, and into serial tests and the rest.
    lists_by_prefix: bool = False  # A class on its slow list also stands for longer names.
    only_reports_at_the_end: bool = False  # In all hooks but `pytest_sessionfinish`.


@dataclass(frozen=True)
class Assignment:
    task: Task
    unit: Unit
    rootdir: str
    pytest_args: tuple[str, ...]
    job: Job
    seed: int
    main_args: tuple[str, ...] = ()  # More arguments for a file that runs as `__main__`.
    fallback_path: str | None = None  # Goes last on `sys.path`.
    slow_tests: tuple[tuple[str, str], ...] = ()  # Class and method names.
    assume_device: bool = False  # List the job's device variants although the device is absent.
    explain: bool = False
    defer_serial: bool = False
    max_failures: int = 0
    timeout: float | None = None
    log: str = ""
    workplace: Workplace = Workplace("")
    conftest_directories: tuple[str, ...] = ()  # Their conftest files add options.
    search: Search | None = None
    reset: bool = True
    kept_state: tuple[str, ...] = ()
    listed_state: tuple[str, ...] = ()  # The setting `restore_state`.
    watches_objects: bool = True  # Besides the named states.
    isolates: bool = True  # False overrides the unit and its classes.
    conventions: Conventions = Conventions()
    began: float = 0.0  # The run, in Unix seconds.
    own_directories: tuple[str, ...] = ()  # What the runner writes there is not the project's.
    is_bare: bool = False  # pytest finds the files, as it does when it is given none.
    why_not_fork: str | None = None  # For isolation, which then takes fresh workers.
    probe: Probe | None = None
    requires_all: bool = False  # Of the unit's `tests`.
    measuring: Measuring | None = None
    backend_module: str = ""  # To import before any test: a name, or the path of a file.
    leased: int = 0  # Tests that need more devices are left to another worker. 0 is no limit.
    leasable: int = 0


@dataclass(frozen=True)
class Collected:
    tests: tuple[str, ...]
    # If given, this worker leaves them to one that is alone or not, with so many devices.
    deferred: tuple[bool, int] | None = None


@dataclass(frozen=True)
class Started:
    id: str
    log_offset: int


@dataclass(frozen=True)
class Finished:
    result: Result


@dataclass(frozen=True)
class Leaked:
    leaks: tuple[Leak, ...]
    clues: tuple[str, ...]
    by_test: bool  # The running one; else a class or the module has ended.


@dataclass(frozen=True)
class StateChecksums:
    """A checksum for each piece of state, as a probe's victim finds it."""

    state: dict[str, int]


@dataclass(frozen=True)
class Checkpoint:
    """How the victim ended in the next fork."""

    result: Result


@dataclass(frozen=True)
class Restart:
    """The worker stops after this test, and the rest needs a new one."""

    reason: str | None


@dataclass(frozen=True)
class Halted:
    """The suite has called `pytest.exit`."""

    reason: str
    is_failure: bool


@dataclass(frozen=True)
class Unseen:
    """A test has changed something that code in another process would have seen under pytest."""

    check: Check
    test: str


@dataclass(frozen=True)
class Problem:
    """A failure outside any test."""

    text: str
    is_import: bool = False


@dataclass(frozen=True)
class Rejected:
    """The command line is wrong in a way that only a worker can see."""

    text: str


@dataclass(frozen=True)
class FileSkipped:
    reason: str


@dataclass(frozen=True)
class Debugging:
    """Someone is at a debugger's prompt, so timeouts are off."""


@dataclass(frozen=True)
class Ended:
    """pytest or the script returned. Only the interpreter's exit is left."""

    exit_code: int
    warnings: int = 0
    peak_memory: int = 0
    has_end_hooks: bool = False  # A plugin or a conftest may have a say in the exit code,
    is_overruled: bool = False  # and one has set it.


@dataclass(frozen=True)
class Stale:
    """A preloaded module is not what this worker would have imported, so it has quit."""

    module: str
    reason: str
    changes: Changes | None = None  # With these, a preloaded module would have been right.


@dataclass(frozen=True)
class Configured:
    """The settings that pytest arrived at, from its ini file and the arguments."""

    rootdir: str
    inifile: str | None
    confcutdir: str | None


@dataclass(frozen=True)
class Surveyed:
    paths: tuple[str, ...] = ()  # The arguments that pytest takes for paths or ids.
    files: tuple[str, ...] = ()  # Includes each directory that could not be collected.
    skipped: dict[str, str] = field(default_factory=dict)  # By their conftests, with the reason.
    option_directories: tuple[str, ...] = ()
    max_failures: int = 0
    junit_xml: str | None = None
    last_failed: bool = False
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of options with few values.


@dataclass(frozen=True)
class Outside:
    """The test files in a search's surroundings."""

    files: tuple[str, ...]


# A worker does not know the number of its unit, so its events have 0.
Message = (
    Collected
    | UnitLeft
    | UnitSelected
    | Started
    | Finished
    | Leaked
    | StateChecksums
    | Checkpoint
    | Notice
    | Restart
    | Halted
    | Unseen
    | Problem
    | Rejected
    | FileSkipped
    | Debugging
    | Ended
    | Stale
    | Configured
    | Surveyed
    | Outside
)


@dataclass(frozen=True)
class Layer:
    """One module that a fork server imports."""

    module: str
    dependencies_of: tuple[str, ...] = ()  # Also import what these import, but not them.
    changes: tuple[tuple[str, str | None], ...] = ()  # To the environment, before the import.


@dataclass(frozen=True)
class Warmup:
    layers: tuple[Layer, ...]
    pytest_args: tuple[str, ...]
    measuring: Measuring | None = None


@dataclass(frozen=True)
class ForkRequest:
    workplace: str
    log: str
    expected: int  # How many workers this server is likely to fork in all.


@dataclass(frozen=True)
class Forked:
    workplace: str
    pid: int


@dataclass(frozen=True)
class Exited:
    workplace: str
    exit_code: int


@dataclass(frozen=True)
class Ready:
    """The server has imported its layers and is safe to fork."""


@dataclass(frozen=True)
class Refused:
    reason: str


Reply = Ready | Forked | Exited | Refused
