"""What a plain suite's one pytest session starts from, what it finds, and the orders it gets."""

from dataclasses import dataclass, field

from testrunner.events import CoverageLimit
from testrunner.model import Result

# By path, the files to import, each with what the user wrote after `file::`.
Picks = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Search:
    """The user's words for pytest."""

    targets: tuple[str, ...]
    options: tuple[str, ...] = ()  # There may be further paths among these.
    root: str = ""  # If it is stated. It stands in for paths where none is named.
    # Further places in which to list files, since names will be looked up. `testpaths` beat them.
    lookups: tuple[str, ...] = ()
    typed: tuple[str, ...] = ()  # The targets with their tests' ids.
    own_options: tuple[str, ...] = ()  # The runner's, which a conftest may define as well,
    given: tuple[tuple[str, ...], ...] = ()  # and the words of each that it then gets too.
    ids_from: str = ""  # The directory at which ids begin, if pytest's rootdir is above no test.

    @property
    def arguments(self) -> tuple[str, ...]:
        """These go on pytest's command line, where they decide its ini file and rootdir."""
        return self.targets or ((self.root,) if self.root else ())


@dataclass(frozen=True)
class Slots:
    """How many workers are asked for. With several, plugins are shown those of xdist."""

    count: int = 1
    is_stated: bool = True  # Or a `-n` in pytest's ini file decides.
    have_own_devices: bool = False  # Then even one slot needs sessions that see other devices.
    dist: str | None = None
    uid: str = ""
    cores: int = 1  # For `-n auto`.
    seeds: dict[str, int] = field(default_factory=dict)  # Replace those in each `workerinput`.


@dataclass(frozen=True)
class SessionRules:
    search: Search
    slots: Slots = field(default_factory=Slots)
    waits_for_picks: bool = False  # It first lists the files, and imports none until it is told.
    picks: Picks | None = None  # None is all that pytest finds.
    broken: dict[str, str] = field(default_factory=dict)  # Imports that have killed a session.
    is_reporting: bool = False  # Tests are going to run, and plugins to write their reports.
    is_share: bool = False  # Other shards or runners have the rest of its job.
    is_for_merge: bool = False  # It is to hear what those have reported.
    names_tests: bool = False  # At once, since there may be no time for that at the end.
    is_first: bool = True  # Of its run. Only that one may empty caches and data files.
    worker_number: int | None = None  # If it is a slot's, and not the one that ends the run.
    why_not_fork: str = ""  # It from the first session, if it is a slot's.
    seed_header: str | None = None  # What the run's first session said of seeds in its header.


@dataclass(frozen=True)
class Configured:
    rootdir: str  # Where ids begin.
    inifile: str | None


@dataclass(frozen=True)
class Importing:
    path: str  # Empty once the import is over.


@dataclass(frozen=True)
class Found:
    """The files, and what pytest has made of its options."""

    paths: tuple[str, ...] = ()  # The arguments that pytest takes for paths or ids.
    chosen: tuple[str, ...] = ()  # Where it looks: at all of those, or else where it would.
    files: tuple[str, ...] = ()  # Includes each directory that could not be collected.
    skipped: dict[str, str] = field(default_factory=dict)  # By their conftests, with the reason.
    max_failures: int = 0
    junit_xml: str | None = None
    last_failed: bool = False
    none_unless_failed: bool = False  # `--lfnf none`
    clears_cache: bool = False
    by_cache: str = ""  # An option such as `--ff`, which orders the tests by an earlier run.
    clashes: tuple[str, ...] = ()  # The runner's options that the suite defines as well.
    forwarded: tuple[str, ...] = ()  # The words of those that it has been given.
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Of options with few values.


@dataclass(frozen=True)
class SessionConfigured:
    """What the session's start has settled."""

    slots: int = 1
    are_slots_in_ini_file: bool = False
    is_distributed: bool = False
    dist: str = "load"
    header: str = ""
    seed_header: str = ""
    pinned: tuple[str, ...] = ()  # Arguments that give another session the seeds of this one.
    seeds: dict[str, int] = field(default_factory=dict)  # Those that only `workerinput` carries.


@dataclass(frozen=True)
class Ordered:
    """The collection is over."""

    positions: dict[str, int]  # By file, that of its first test in `session.items`.
    end_hooks: tuple[str, ...]  # Those that may have a say in the exit code.
    may_object: bool = False  # The project itself has one that can fail the run.
    obstacle: str = ""  # To forking. It is only sought in a session that reports no run.
    tests: dict[str, tuple[str, ...]] | None = None  # By file, if it is asked to name them.


@dataclass(frozen=True)
class CoverageLeft:
    """pytest-cov has not been let to judge a share of the job."""

    limit: CoverageLimit
    data_file: str


@dataclass(frozen=True)
class Listening:
    """The session waits for orders, which may take as long as the run."""


@dataclass(frozen=True)
class Concluding:
    log_offset: int  # From here on, the session prints its summary.


@dataclass(frozen=True)
class Collect:
    """An order, for a session that waits for its picks."""

    picks: Picks | None


@dataclass(frozen=True)
class HandOver:
    """An order: the fork that has been kept goes on in its parent's place."""


@dataclass(frozen=True)
class Relay:
    """What one worker has to tell the session's hooks."""

    path: str  # Of the file with pytest's reports.
    failures: tuple[Result, ...]  # Also the expected ones. These beat the worker's own reports.
    is_recorded: bool = False  # The file has a `Relayed` event in each line.


@dataclass(frozen=True)
class Conclude:
    """The last order."""

    is_reported: bool = False  # Or plugins leave the reports of the last run alone.
    relays: tuple[Relay, ...] = ()
    has_failed: bool = False
    is_whole: bool = False  # All has run that plain pytest would run with the same arguments.
    excused: dict[str, str] = field(default_factory=dict)  # The verdicts, by test.
