"""What a worker is asked to do."""

from dataclasses import dataclass
from enum import Enum

from testrunner.model import Unit, Watch
from testrunner.protocol.places import Cursor, Workplace
from testrunner.protocol.undo import UndoRecord
from testrunner.protocol.with_lead import Conftests, Invoked, Leading, Led, Search
from testrunner.protocol.with_server import Depth, Measuring
from testrunner.selection import Job
from testrunner.support.kept import Kept

_NOWHERE, _NO_CONFTESTS = Workplace(""), Conftests()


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
class Conventions:
    """Where the suite's own runner differs from plain pytest, which the defaults describe."""

    runs_scripts: bool = False  # So its directory is not on `sys.path`.
    divides_files: bool = False  # Into parts, and into serial tests and the rest.
    lists_by_prefix: bool = False  # A class on its slow list also stands for longer names.
    marks_functions_multigpu: bool = False  # All of them, so the marker says nothing there.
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
    reporting_args: tuple[str, ...] = ()  # And more still, unless it is a retry or a listing.
    fallback_path: str | None = None  # Goes last on `sys.path`.
    slow_tests: tuple[tuple[str, str], ...] = ()  # Class and method names.
    assume_device: bool = False  # List the job's device variants although the device is absent.
    explain: bool = False
    defer_serial: bool = False
    max_failures: int = 0
    timeout: float | None = None
    log: str = ""
    workplace: Workplace = _NOWHERE
    conftests: Conftests = _NO_CONFTESTS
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
    watch: Watch = Watch.PATCHES  # A worker compares objects anyway where it has to.
    reports_objects: bool = False
    isolates: bool = True  # False overrides the unit and its classes.
    conventions: Conventions = Conventions()
    began: float = 0.0  # The run, in Unix seconds. With 0, a probe does not watch what it reads.
    own_paths: tuple[str, ...] = ()  # What the runner writes there is not the project's.
    is_bare: bool = False  # pytest finds the files, as it does when it is given none.
    why_not_fork: str | None = None  # For isolation, which then takes fresh workers.
    probe: Probe | None = None
    requires_all: bool = False  # Of the unit's `tests`.
    measuring: Measuring | None = None
    backend_module: str = ""  # To import before any test: a name, or the path of a file.
    leased: int = 0  # Tests that need more devices are left to another worker. 0 is no limit.
    leasable: int = 0
    sees_others: bool = False  # Devices, besides the one that it has leased.
    import_seed: int = 0  # For the collection, which is the same on every shard.
    start_seed: int = 0  # For the session's start, which is the same for every file.
    parks: tuple[Depth, ...] = ()  # Where it may leave a host.
    cursor: Cursor | None = None  # If it may share its unit with other workers.
    undo: UndoRecord | None = None  # If what its tests do to files is going to be undone.
    kept: Kept | None = None  # For what stands in the way when a proof puts a file back.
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
