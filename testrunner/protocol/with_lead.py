"""What the lead session starts from, what it finds, and the orders that it gets."""

from dataclasses import dataclass, field
from enum import Enum

from testrunner.model import Result
from testrunner.protocol.places import Desk
from testrunner.support.environment import Changes


@dataclass(frozen=True)
class Search:
    """Where a survey looks, besides at the paths that pytest finds among its arguments."""

    targets: tuple[str, ...]
    root: str = ""  # If it is stated. It stands in for paths where none is named.
    # Further places in which to list files, since names will be looked up. `testpaths` beat them.
    lookups: tuple[str, ...] = ()
    typed: tuple[str, ...] = ()  # The targets with their tests' ids.
    own_options: tuple[str, ...] = ()  # The runner's, which a conftest may define as well,
    given: tuple[tuple[str, ...], ...] = ()  # and the words of each that it then gets too.

    @property
    def arguments(self) -> tuple[str, ...]:
        """These go on pytest's command line, where they decide its ini file and rootdir."""
        return self.targets or ((self.root,) if self.root else ())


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
    cores: int = 1  # For `-n auto`.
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
    chosen: tuple[str, ...] = ()  # Where it looks: at all of those, or else where it would.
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
