"""What a plain suite's one pytest session starts from, what it finds, and the orders it gets."""

from dataclasses import field

from testrunner.events import CoverageLimit
from testrunner.model.results import Result
from testrunner.support.records import frozen

# By path, the files to import, each with what the user wrote after `file::`.
Picks = dict[str, tuple[str, ...]]


@frozen
class Search:
    """The user's words for pytest."""

    targets: tuple[str, ...]
    options: tuple[str, ...] = ()  # There may be further paths among these.
    root: str = ""  # The root, if it is stated. It stands in for paths where none is named.
    # Further places in which to list files, since names will be looked up. `testpaths` beat them.
    lookups: tuple[str, ...] = ()
    typed: tuple[str, ...] = ()  # The targets with their tests' ids.
    own_options: tuple[str, ...] = ()  # The runner's options, which a conftest may define as well.
    # The words of each of those that the user has given. A suite that defines the option gets them
    # too.
    given: tuple[tuple[str, ...], ...] = ()
    ids_from: str = ""  # The directory at which ids begin, if pytest's rootdir is above no test.

    @property
    def arguments(self) -> tuple[str, ...]:
        """These go on pytest's command line, where they decide its ini file and rootdir."""
        return self.targets or ((self.root,) if self.root else ())


@frozen
class Slots:
    """How many workers are asked for. With several, plugins are shown those of xdist."""

    count: int = 1
    is_stated: bool = True  # If not, a `-n` in pytest's ini file decides.
    # Slots see different devices, so even one slot needs a session of its own.
    have_own_devices: bool = False
    dist: str | None = None
    uid: str = ""
    cores: int = 1  # The number that `-n auto` stands for.
    seeds: dict[str, int] = field(default_factory=dict)  # These replace the seeds in `workerinput`.


@frozen
class SessionRules:
    search: Search
    slots: Slots = field(default_factory=Slots)
    waits_for_picks: bool = False  # The session lists the files, and imports none until it is told.
    picks: Picks | None = None  # None stands for all the files that pytest finds.
    broken: dict[str, str] = field(default_factory=dict)  # Imports that have killed a session.
    is_reporting: bool = False  # Tests are going to run, and plugins to write their reports.
    is_share: bool = False  # Other shards or runners have the rest of its job.
    is_for_merge: bool = False  # The session is to hear what the shards or runners have reported.
    # `CollectionOver` lists the tests, since there may be no time at the end.
    names_tests: bool = False
    is_first: bool = True  # Only a run's first session may empty caches and data files.
    # It is set for a slot's session, and not for the one that ends the run.
    worker_number: int | None = None
    why_not_fork: str = ""  # Why a slot's session cannot be a fork of the first session.
    seed_header: str | None = None  # What the run's first session said of seeds in its header.


@frozen
class Configured:
    rootdir: str  # Where ids begin.
    inifile: str | None


@frozen
class Importing:
    path: str  # It is empty once the import is over.


@frozen
class Found:
    """The files, and what pytest has made of its options."""

    paths: tuple[str, ...] = ()  # The arguments that pytest takes for paths or ids.
    # Where pytest looks: at all of `paths`, or else where it would by default.
    chosen: tuple[str, ...] = ()
    files: tuple[str, ...] = ()  # This includes each directory that could not be collected.
    # The paths that conftests have skipped, each with the reason.
    skipped: dict[str, str] = field(default_factory=dict)
    max_failures: int = 0
    junit_xml: str | None = None
    last_failed: bool = False
    none_unless_failed: bool = False  # `--lfnf none`
    clears_cache: bool = False
    by_cache: str = ""  # An option such as `--ff`, which orders the tests by an earlier run.
    clashes: tuple[str, ...] = ()  # The runner's options that the suite defines as well.
    # The words of those of `clashes` that the suite has been given.
    forwarded: tuple[str, ...] = ()
    # By option, the values that it accepts, if it has a fixed set.
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)


@frozen
class SessionConfigured:
    """What the session's start has settled."""

    slots: int = 1
    are_slots_in_ini_file: bool = False
    is_distributed: bool = False
    dist: str = "load"
    header: str = ""
    seed_header: str = ""
    pinned: tuple[str, ...] = ()  # Arguments that give another session the seeds of this one.
    # The seeds that only `workerinput` carries.
    seeds: dict[str, int] = field(default_factory=dict)


@frozen
class CollectionOver:
    """The collection is over."""

    positions: dict[str, int]  # By file, the index of its first test in `session.items`.
    end_hooks: tuple[str, ...]  # The hooks that may have a say in the exit code.
    has_gate: bool = False  # The project itself has a hook that can fail the run.
    obstacle: str = ""  # What prevents forking. It is only sought in a session that reports no run.
    tests: dict[str, tuple[str, ...]] | None = None  # The ids by file, if `names_tests` is set.


@frozen
class CoverageLeft:
    """pytest-cov's limit is left for `merge` to apply, since this is only a share of the job."""

    limit: CoverageLimit
    data_file: str


@frozen
class Listening:
    """The session waits for orders, which may take as long as the run."""


@frozen
class Concluding:
    log_offset: int  # From here on, the session prints its summary.


@frozen
class Collect:
    """Orders a session that waits for its picks to import them."""

    picks: Picks | None


@frozen
class HandOver:
    """Orders the session to let its kept fork go on in its place."""


@frozen
class Relay:
    """What one worker has to tell the session's hooks."""

    path: str  # The file with pytest's reports.
    # These include expected failures, and override the worker's own reports.
    failures: tuple[Result, ...]
    is_recorded: bool = False  # The file has a `Relayed` event in each line.


@frozen
class Conclude:
    """Orders the session to end."""

    is_reported: bool = False  # If not, plugins leave the reports of the last run alone.
    relays: tuple[Relay, ...] = ()
    has_failed: bool = False
    is_whole: bool = False  # All has run that plain pytest would run with the same arguments.
    excused: dict[str, str] = field(default_factory=dict)  # The verdicts, by test.
