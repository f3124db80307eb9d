"""What a worker is asked to do."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from testrunner.model import Unit, Watch
from testrunner.protocol.places import Address, Cursor, Workplace
from testrunner.protocol.undo import UndoRecord
from testrunner.protocol.with_server import Measuring
from testrunner.protocol.with_session import SessionRules
from testrunner.selection import Job
from testrunner.support.disk.kept import Kept

_NOWHERE = Workplace("")


class Task(str, Enum):
    RUN = "run"
    COLLECT = "collect"
    REFERENCE = "reference"  # Run the tests, with nothing of the runner's but the selection.
    HOST = "host"  # Collect a plain suite, and fork the workers that are asked for.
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
class Startup:
    """For a process that starts a pytest session. A fork of a session has no use for it."""

    pytest_args: tuple[str, ...] = ()
    main_args: tuple[str, ...] = ()  # More arguments for a file that runs as `__main__`.
    reporting_args: tuple[str, ...] = ()  # And more still, unless it is a retry or a listing.
    fallback_path: str | None = None  # Goes last on `sys.path`.
    assume_device: bool = False  # List the job's device variants although the device is absent.
    backend_module: str = ""  # To import before any test: a name, or the path of a file.
    measuring: Measuring | None = None
    session: SessionRules | None = None  # If it is a plain suite's.
    address: Address | None = None  # If the process may serve as a host.


@dataclass(frozen=True)
class Selection:
    """Which of the collected tests are the job's."""

    slow_tests: tuple[tuple[str, str], ...] = ()  # Class and method names.
    explain: bool = False
    requires_all: bool = False  # Of the unit's `tests`.
    expected_failures: str = ""  # The file with the entries that hold on this machine.
    takes_only_listed: bool = False  # Of the tests, those that it has.
    has_peers: bool = False  # Other runners, which may have more devices.


@dataclass(frozen=True)
class Placement:
    """The worker's place among the others, and which tests it leaves to those."""

    slot: int = 0
    dist: str = "load"
    defer_serial: bool = False
    defer_groups: bool = False  # To the slots that they run in.
    keeps_order: bool = False  # That of `session.items`, also where that alternates between files.
    leased: int = 0  # Tests that need more devices are left to another worker. 0 is no limit.
    leasable: int = 0
    sees_others: bool = False  # Devices, besides the one that it has leased.
    cursor: Cursor | None = None  # If it may share its unit with other workers.


@dataclass(frozen=True)
class Separation:
    """How its tests are kept from each other, and from those of other files."""

    reset: bool = True
    kept_state: tuple[str, ...] = ()
    listed_state: tuple[str, ...] = ()  # The setting `restore_state`.
    watch: Watch = Watch.PATCHES  # A worker compares objects anyway where it has to.
    reports_objects: bool = False
    isolates: bool = True  # False overrides the unit and its classes.
    always_drops: bool = False  # Its fork, since the isolation is stated.
    is_in_place: bool = False  # It is to run in the session's own process.
    why_not_fork: str | None = None


@dataclass(frozen=True)
class Tracing:
    """What it notes of the files that its tests use."""

    began: float = 0.0  # The run, in Unix seconds. With 0, a probe does not watch what it reads.
    own_paths: tuple[str, ...] = ()  # What the runner writes there is not the project's.
    undo: UndoRecord | None = None  # If what its tests do to files is going to be undone.
    kept: Kept | None = None  # For what stands in the way when a proof puts a file back.
    uses: str = ""  # The file for its notes of imported modules,
    tops: tuple[str, ...] = ()  # of the paths that begin so.


@dataclass(frozen=True)
class Assignment:
    task: Task
    unit: Unit
    rootdir: str
    job: Job
    seed: int
    conventions: Conventions = Conventions()
    workplace: Workplace = _NOWHERE
    log: str = ""
    relay: str = ""  # For pytest's reports. A worker without one is a trial, which leaves nothing.
    has_terminal: bool = False  # Or it has to borrow the controller's.
    has_verdicts: bool = False  # Its failures are going to be tried again.
    max_failures: int = 0
    timeout: float | None = None
    probe: Probe | None = None
    startup: Startup = Startup()
    selection: Selection = Selection()
    placement: Placement = Placement()
    separation: Separation = Separation()
    tracing: Tracing = Tracing()

    @property
    def is_joining(self) -> bool:
        cursor = self.placement.cursor
        return bool(cursor and cursor.digest is not None)

    def with_fields(self, **changes: Any) -> "Assignment":
        """Each name is that of a field of its own, or of one of its five parts."""
        for name in ("startup", "selection", "placement", "separation", "tracing"):
            part = getattr(self, name)
            if own := {key: changes.pop(key) for key in vars(part) if key in changes}:
                changes[name] = replace(part, **own)
        return replace(self, **changes)
