"""What the controller tells workers and fork servers, and what they answer.

Both ends are always the same version of the runner, so none of this is a stored format.
"""

import os
import signal
from dataclasses import dataclass, field
from enum import Enum
from hashlib import sha256
from os import close, lseek, write
from os import open as open_descriptor

from testrunner.events import Notice, UnitLeft, UnitSelected
from testrunner.model import LONGEST_UNIT, Check, Leak, Result, StateChange, Unit
from testrunner.selection import Job
from testrunner.support.environment import Changes

# Inherited by all that a worker starts, which tells whose a stray process is.
WORKER_VARIABLE = "TESTRUNNER_WORKER"

HOSTS = "hosts"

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
    LEAD = "lead"  # Find the test files, importing none; then hear of all tests, and end the run.
    REPLAY = "replay"  # End a session that has only the reports of another worker.
    INQUIRE = "inquire"  # Have pytest answer an option such as `--fixtures`.

    @property
    def runs_tests(self) -> bool:
        return self in (Task.RUN, Task.REFERENCE)


class Note(str, Enum):
    """What a worker notes of the project. The first three have a path."""

    READ = "r"
    WRITTEN = "w"
    LISTED = "d"
    LIBRARY = "l"  # With the name of an installed package.
    PROGRAM = "p"
    NATIVE = "n"
    END = "e"  # Without it, the notes are not whole.


class Depth(str, Enum):
    """How far a host has come."""

    START = "the session's start"
    FILE = "the collected file"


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

    @property
    def hosts(self) -> str:
        """Shared by the run's workers: the socket at which the controller waits for hosts."""
        return os.path.join(os.path.dirname(self.path), HOSTS)

    def first_collection(self, file: str, variant: str) -> str:
        """Shared by the run's workers: the ids that the first to collect this file found."""
        digest = sha256(ascii((file, variant)).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"ids-{digest}.json")

    def group(self, name: str) -> str:
        """Shared by the run's workers: the slot that an `xdist_group` runs in."""
        digest = sha256(ascii(name).encode()).hexdigest()[:32]
        return os.path.join(os.path.dirname(self.path), f"group-{digest}.json")

    @property
    def terminal(self) -> str:
        """Names the terminal while the worker may use it. Empty if there is none."""
        return os.path.join(self.path, "terminal")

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
    typed: tuple[str, ...] = ()  # The targets with their tests' ids.
    own_options: tuple[str, ...] = ()  # The runner's, which a conftest may define as well,
    given: tuple[tuple[str, ...], ...] = ()  # and the words of each that it then gets too.

    @property
    def arguments(self) -> tuple[str, ...]:
        """These go on pytest's command line, where they decide its ini file and rootdir."""
        return self.targets or self.defaults


@dataclass(frozen=True)
class Desk:
    """The directory through which the lead session hears from the controller and the workers."""

    path: str

    @property
    def orders(self) -> str:
        return os.path.join(self.path, "orders.jsonl")

    @property
    def inputs(self) -> str:
        """For each slot, xdist's `workerinput`."""
        return os.path.join(self.path, "inputs")

    def relay(self, log: str) -> str:
        """Where the worker with this log leaves pytest's reports."""
        return os.path.join(self.path, f"{os.path.basename(log)}.reports")


@dataclass(frozen=True)
class Leading:
    """What the lead session starts from."""

    desk: Desk
    slots: int
    are_slots_stated: bool  # Or a `-n` in pytest's ini file decides.
    dist: str | None
    uid: str
    is_reporting: bool  # Tests are going to run, and plugins to write their reports.
    seeds: dict[str, int] = field(default_factory=dict)  # In the place of those that it hands out.
    is_replacement: bool = False  # For one that was lost in the middle of a run.


@dataclass(frozen=True)
class Invoked:
    """The paths that the lead session was started on. Every worker's starts on them too."""

    anchors: tuple[str, ...]  # Their conftests are loaded first.
    args: tuple[str, ...]
    typed: tuple[str, ...]


@dataclass(frozen=True)
class Led:
    """What a worker has to know of the lead session."""

    desk: Desk
    basetemp: str
    wants_passes: bool  # Or nothing there would look at the reports of a test that just passes.
    seed_headers: dict[str, str]  # What hooks say of seeds in pytest's header, by hook.
    variables: Changes  # What its start has set, which xdist's workers would inherit.
    invoked: Invoked


@dataclass(frozen=True)
class Conftests:
    """Those with a say in the tests of every directory."""

    initial: tuple[str, ...] = ()  # pytest loads these before it reads its arguments,
    later: tuple[str, ...] = ()  # and these while it collects.


@dataclass(frozen=True)
class Proof:
    """Watch what the probe's other steps change. With `only`, put that back before the victim."""

    imports: tuple[str, ...]  # Files that are among those steps.
    signature: str  # Of the victim alone.
    repeats: int
    only: tuple[str, ...] = ()
    finds_lines: bool = False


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
    only_imports: tuple[str, ...] = ()  # Of the unit's files, those whose tests are not collected.
    proof: Proof | None = None
    tells_paths: bool = False


@dataclass(frozen=True)
class Cursor:
    """A file whose length counts the pieces of a unit that workers have taken."""

    path: str
    digest: int | None = None  # Of the pieces, for a worker that joins another.
    longest: float = LONGEST_UNIT  # After so many seconds, a worker leaves the rest to a new one.

    def advance(self, pieces: int = 1) -> int:
        """The number of the first. An append is atomic, so no two takers get the same."""
        descriptor = open_descriptor(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            write(descriptor, b"." * pieces)
            return lseek(descriptor, 0, os.SEEK_CUR) - pieces
        finally:
            close(descriptor)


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
    conftests: Conftests = Conftests()
    named: tuple[str, ...] | None = None  # The files that the user has named. None is all.
    search: Search | None = None
    leading: Leading | None = None
    led: Led | None = None
    relay: str = ""  # Where a run leaves its reports for the lead session, or a replay finds them.
    slot: int = 0
    dist: str = "load"
    has_terminal: bool = False  # Or it has to borrow the controller's.
    defer_groups: bool = False  # To the slots that they run in.
    reset: bool = True
    kept_state: tuple[str, ...] = ()
    listed_state: tuple[str, ...] = ()  # The setting `restore_state`.
    watches_objects: bool = True  # Besides the named states.
    isolates: bool = True  # False overrides the unit and its classes.
    conventions: Conventions = Conventions()
    began: float = 0.0  # The run, in Unix seconds. With 0, a probe does not watch what it reads.
    own_directories: tuple[str, ...] = ()  # What the runner writes there is not the project's.
    is_bare: bool = False  # pytest finds the files, as it does when it is given none.
    why_not_fork: str | None = None  # For isolation, which then takes fresh workers.
    probe: Probe | None = None
    requires_all: bool = False  # Of the unit's `tests`.
    measuring: Measuring | None = None
    backend_module: str = ""  # To import before any test: a name, or the path of a file.
    leased: int = 0  # Tests that need more devices are left to another worker. 0 is no limit.
    leasable: int = 0
    sees_others: bool = False  # Devices, besides the one that it has leased.
    run_seed: int = 0  # For the session's start, which is the same for every file.
    parks: tuple[Depth, ...] = ()  # Where it may leave a host.
    cursor: Cursor | None = None  # If it may share its unit with other workers.
    originals: str = ""  # The directory that keeps the files as they were before the tests.
    expected_failures: str = ""  # The file with the entries that hold on this machine.
    takes_only_listed: bool = False  # Of the tests, those that it has.
    uses: str = ""  # The file for its notes,
    tops: tuple[str, ...] = ()  # of the paths that begin so.
    has_peers: bool = False  # Other runners, which may have more devices.

    @property
    def is_joining(self) -> bool:
        return bool(self.cursor and self.cursor.digest is not None)

    @property
    def invoked(self) -> Invoked | None:
        return self.led.invoked if self.led and not self.is_bare else None


@dataclass(frozen=True)
class Needs:
    is_serial: bool
    devices: int
    slot: int | None
    is_narrow: bool = False


@dataclass(frozen=True)
class Collected:
    tests: tuple[str, ...]
    deferred: Needs | None = None  # If given, this worker leaves them to one that has that.
    are_ordered: bool = False  # Marks say which of them go first.


@dataclass(frozen=True)
class Lacking:
    """Tests of its unit that only a runner with so many devices can run."""

    tests: tuple[str, ...]
    devices: int


@dataclass(frozen=True)
class Divisible:
    """It is going to take the tests that it has announced piece by piece."""

    cursor: Cursor
    cuts: tuple[int, ...]  # Where each piece starts, and where the last one ends.


@dataclass(frozen=True)
class Took:
    """A piece, by its place among those tests."""

    start: int
    stop: int


@dataclass(frozen=True)
class Retired:
    """It has run long enough, and takes no further piece."""


@dataclass(frozen=True)
class Handed:
    """This test has left something that later ones of its file would find under pytest."""

    test: str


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
class Witnessed:
    changes: tuple[StateChange, ...]
    proved: tuple[str, ...] | None  # By forks. None if those could not tell.


@dataclass(frozen=True)
class Touched:
    """A path that a test has opened, or has changed."""

    test: str
    path: str
    is_written: bool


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

    is_at_prompt: bool
    pid: int = 0  # The worker's, or its isolated child's.


@dataclass(frozen=True)
class Said:
    """What one hook of a plugin has made of a session's end."""

    objection: str = ""  # How it fails the session.
    text: str = ""  # What it has printed, if it is the project's.
    takes_outputs: bool = False  # Its plugin gets what workers send by xdist's way.
    has_gathered: bool = False  # A guess: what it reads has changed since the session began.


@dataclass(frozen=True)
class Ended:
    """pytest or the script returned. Only the interpreter's exit is left."""

    exit_code: int
    warnings: int = 0
    peak_memory: int = 0
    has_end_hooks: bool = False  # A plugin or a conftest may have a say in the exit code,
    is_overruled: bool = False  # and one has set it.
    has_started: bool = True  # Its session, as far as the collection.
    said: dict[str, Said] = field(default_factory=dict)  # By hook. The exit code is without them.
    session_fixtures: dict[str, float] = field(default_factory=dict)  # Their set-ups' seconds.


@dataclass(frozen=True)
class Stale:
    """A preloaded module is not what this worker would have imported, so it has quit."""

    module: str
    reason: str
    changes: Changes | None = None  # With these, a preloaded module would have been right.


@dataclass(frozen=True)
class Unshared:
    """A worker has left no host."""

    depth: Depth
    reason: str


@dataclass(frozen=True)
class Configured:
    """The settings that pytest arrived at, from its ini file and the arguments."""

    rootdir: str
    inifile: str | None
    confcutdir: str | None


class Arranger(str, Enum):
    """What chooses or orders tests, and has to see the whole suite for it."""

    FIRST = "--ff or --nf"
    STEPWISE = "--sw"
    SPLIT = "pytest-split"
    ORDER = "pytest-order"


@dataclass(frozen=True)
class Surveyed:
    paths: tuple[str, ...] = ()  # The arguments that pytest takes for paths or ids.
    files: tuple[str, ...] = ()  # Includes each directory that could not be collected.
    skipped: dict[str, str] = field(default_factory=dict)  # By their conftests, with the reason.
    conftests: Conftests = Conftests()
    max_failures: int = 0
    junit_xml: str | None = None
    last_failed: bool = False
    none_unless_failed: bool = False  # `--lfnf none`
    clears_cache: bool = False
    arrangers: tuple[Arranger, ...] = ()
    clashes: tuple[str, ...] = ()  # The runner's options that the suite defines as well.
    forwarded: tuple[str, ...] = ()  # The words of those that it has been given.
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of options with few values.


@dataclass(frozen=True)
class Outside:
    """The test files in a search's surroundings."""

    files: tuple[str, ...]


@dataclass(frozen=True)
class Seated:
    """The lead session has prepared a node for each slot."""

    led: Led
    slots: int
    dist: str
    header: str
    pinned: tuple[str, ...]  # Arguments that give another session the seeds of this one.
    seeds: dict[str, int]  # Those that only `workerinput` carries.
    are_slots_asked_for: bool  # In pytest's ini file.
    # By pytest-cov, which misses what is imported before it starts. None if it is off.
    measured: tuple[str, ...] | None


@dataclass(frozen=True)
class Listening:
    """The lead session waits for orders, which may take as long as the run; or it has one."""

    is_idle: bool


@dataclass(frozen=True)
class Concluding:
    log_offset: int  # From here on, the lead session prints its summary.


@dataclass(frozen=True)
class Replay:
    """An order: a worker has ended."""

    relay: str
    failures: tuple[Result, ...]  # Also the expected ones. These beat the worker's own reports.
    has_error: bool


@dataclass(frozen=True)
class Conclude:
    """The last order."""

    is_reported: bool = False
    has_failed: bool = False
    is_whole: bool = False  # All has run that plain pytest would run with the same arguments.
    excused: dict[str, str] = field(default_factory=dict)  # The verdicts, by test.


Order = Replay | Conclude

# A worker does not know the number of its unit, so its events have 0.
Message = (
    Collected
    | UnitLeft
    | UnitSelected
    | Lacking
    | Divisible
    | Took
    | Retired
    | Handed
    | Started
    | Finished
    | Leaked
    | Witnessed
    | Touched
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
    | Unshared
    | Configured
    | Surveyed
    | Outside
    | Seated
    | Listening
    | Concluding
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
    is_kept: bool = False  # For further runs.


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

    files: tuple[str, ...] = ()  # With other contents, these would have made another server.


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class Parked:
    """A host's first words."""

    workplace: str  # Of the worker that it is a copy of.
    depth: Depth
    slot: int | None  # If it knows which slot it is in, and so serves no other.
    has_imported: bool  # More than conftests and Python's own modules.


@dataclass(frozen=True)
class Declined:
    """A host is out of date."""

    workplace: str
    reason: str


Reply = Ready | Forked | Exited | Refused | Parked | Declined
