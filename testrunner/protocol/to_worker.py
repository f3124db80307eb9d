"""What a worker is asked to do."""

from dataclasses import replace
from enum import Enum
from typing import Any

from testrunner.model.units import Unit, Watch
from testrunner.protocol.places import Address, Cursor, Workplace
from testrunner.protocol.undo import UndoRecord
from testrunner.protocol.with_server import Measuring
from testrunner.protocol.with_session import SessionRules
from testrunner.selection import Job
from testrunner.support.disk.kept import Kept
from testrunner.support.records import frozen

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


@frozen
class Proof:
    """Asks to watch what a probe's other steps change.

    The state that `only` names is put back before the victim.
    """

    imports: tuple[str, ...]  # The files whose imports are among those steps.
    signature: str  # How the victim ends when it runs alone.
    repeats: int
    only: tuple[str, ...] = ()
    finds_lines: bool = False


@frozen
class Probe:
    """A trial of one test, after the others of the unit."""

    victim: str
    timeout: float | None = None  # It applies to the victim.
    set_up_only: tuple[str, ...] = ()  # The classes of these tests are set up, but they do not run.
    # If given, the last `tail` tests run only in forks, each after so many of the others.
    checkpoints: tuple[int, ...] = ()
    tail: int = 1
    passes_all: bool = False  # The session's end is told that no test has failed.
    proof: Proof | None = None
    tells_paths: bool = False


@frozen
class Conventions:
    """Where the suite's own runner differs from plain pytest, which the defaults describe."""

    # Files run as scripts, so the current directory is not on `sys.path`.
    runs_scripts: bool = False
    divides_files: bool = False  # Files are cut into parts, and into serial tests and the rest.
    lists_by_prefix: bool = False  # A class on its slow list also stands for longer names.
    # Every test outside a class is marked `multigpu`, so the marker says nothing there.
    marks_functions_multigpu: bool = False
    # Of the end hooks, only `pytest_sessionfinish` does more than report.
    only_reports_at_the_end: bool = False


@frozen
class Startup:
    """What a process needs to start a pytest session. A fork of a session has no use for it."""

    pytest_args: tuple[str, ...] = ()
    main_args: tuple[str, ...] = ()  # More arguments for a file that runs as `__main__`.
    # These are added to `main_args`, except in a retry or a listing.
    reporting_args: tuple[str, ...] = ()
    fallback_path: str | None = None  # This directory goes last on `sys.path`.
    assume_device: bool = False  # List the job's device variants although the device is absent.
    backend_module: str = ""  # The name or path of a module to import before any test.
    measuring: Measuring | None = None
    session: SessionRules | None = None  # Only a plain suite's session has these.
    address: Address | None = None  # It is given if the process may serve as a host.


@frozen
class Selection:
    """Which of the collected tests are the job's."""

    slow_tests: tuple[tuple[str, str], ...] = ()  # Class and method names.
    explain: bool = False
    requires_all: bool = False  # It is an error if any of the unit's `tests` is not collected.
    expected_failures: str = ""  # The file with the entries that hold on this machine.
    takes_only_listed: bool = False  # Only the tests on that list are run.
    has_peers: bool = False  # There are other runners, which may have more devices.


@frozen
class Placement:
    """The worker's place among the others, and which tests it leaves to those."""

    slot: int = 0
    dist: str = "load"
    defer_serial: bool = False
    defer_groups: bool = False  # Tests of an `xdist_group` are left to the slot of that group.
    # The order of `session.items` is kept, also where it alternates between files.
    keeps_order: bool = False
    leased: int = 0  # Tests that need more devices are left to another worker. 0 is no limit.
    leasable: int = 0
    sees_others: bool = False  # The worker sees other devices besides the one that it has leased.
    cursor: Cursor | None = None  # It is given if the worker may share its unit with others.


@frozen
class Separation:
    """How a worker's tests are kept from each other, and from those of other files."""

    reset: bool = True
    kept_state: tuple[str, ...] = ()
    listed_state: tuple[str, ...] = ()  # The setting `restore_state`.
    watch: Watch = Watch.PATCHES  # A worker compares objects anyway where it has to.
    reports_objects: bool = False
    isolates: bool = True  # False overrides the isolation of the unit and of its classes.
    always_drops: bool = False  # The fork is never kept, since the user has stated the isolation.
    is_in_place: bool = False  # The tests are to run in the session's own process.
    why_not_fork: str | None = None


@frozen
class Tracing:
    """What a worker notes of the files that its tests use."""

    # When the run began, in Unix seconds. With 0, a probe does not watch what it reads.
    began: float = 0.0
    own_paths: tuple[str, ...] = ()  # What the runner writes there is not the project's.
    # It is given if what the tests do to files is going to be undone.
    undo: UndoRecord | None = None
    kept: Kept | None = None  # Where to keep what stands in the way when a proof puts a file back.
    uses: str = ""  # The file for the worker's notes of imported modules.
    tops: tuple[str, ...] = ()  # Only modules whose paths begin with one of these are noted.


@frozen
class Assignment:
    task: Task
    unit: Unit
    rootdir: str
    job: Job
    seed: int
    conventions: Conventions = Conventions()
    workplace: Workplace = _NOWHERE
    log: str = ""
    # The file for pytest's reports. A worker without one is a trial, which leaves nothing.
    relay: str = ""
    has_terminal: bool = False  # Otherwise the worker has to borrow the controller's terminal.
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
        """Like `dataclasses.replace`, but a name may also be a field of one of the five parts."""
        for name in ("startup", "selection", "placement", "separation", "tracing"):
            part = getattr(self, name)
            if own := {key: changes.pop(key) for key in vars(part) if key in changes}:
                changes[name] = replace(part, **own)
        return replace(self, **changes)
