"""The event stream. Every report is a consumer of it, and `events.jsonl` is its record.

A unit is what one worker process runs: a test file, or a part of one.
"""

from collections.abc import Callable
from dataclasses import field
from typing import Any

from testrunner.metadata import Isolation
from testrunner.model.results import Ending, ExitCode, Leak, Result, Status
from testrunner.model.units import WHOLE, Part
from testrunner.model.verdicts import Diagnosis
from testrunner.selection import Choice, Grounds, Job, LeftOut
from testrunner.support.records import frozen

SCHEMA = 1
# Stands in for a file name in errors that concern a job's shards as a whole.
MERGE = "merge"
SESSION_GATE = "the session"  # The gate of pytest's hooks at the end of a session.


@frozen
class Recipe:
    """The settings that, with the job and the seed, decide how a worker behaves."""

    config: str | None = None  # A name, or a path from the directory of the run.
    root: str | None = None  # As given, relative to the directory of the run.
    profile: str | None = None
    fork: bool = True
    reset: bool = True
    isolation: Isolation = Isolation.FILE
    is_isolation_stated: bool = False
    test_timeout: float = 0.0
    on_leak: str = "warn"
    keep_going: bool = True
    retry: bool = True
    jobs: int = 1
    cores: int = 1  # With `jobs`, this decides each worker's threads.
    pytest_args: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)
    hidden_variables: tuple[str, ...] = ()  # Also set, but their values may be secret.
    machine: dict[str, str] = field(default_factory=dict)  # Only compared with other machines.
    device_name: str = ""  # A list of expected failures can depend on this and on `platform`.
    platform: str = ""
    plugin_seeds: dict[str, int] = field(default_factory=dict)
    dist: str | None = None


@frozen
class Event:
    """The base of all events. Reports store each under the name of its class."""


@frozen
class RunStarted(Event):
    job: Job
    shard: tuple[int, int]
    digest: str
    estimates: dict[str, float]  # Seconds, for each file of this shard.
    workers: int
    seed: int
    rootdir: str
    cwd: str
    rerun: tuple[str, ...]  # Followed by a test's path and id, this runs it again from `cwd`.
    report_dir: str
    recipe: Recipe
    parts: dict[str, int] = field(default_factory=dict)  # The unit count of each split file.
    is_partial: bool = False  # The run takes less than the plan gives this shard.
    repro: str = ""  # The command that repeats the run from its report.
    merged: int = 0  # How many reports this one joins.
    key: str = ""  # Tells this run from any other, so that no history counts it twice.
    began: float = 0.0  # Unix seconds.
    tree: str = ""  # In a sharded job, tells this shard's working tree from another's.
    build: str = ""  # The build whose queue supplies the work, if any. `estimates` is then empty.
    runner: str = ""  # The runner's number in the build, its host and its process.
    unaffected: int = 0  # How many test files are left out because no change can reach them.
    has_verdicts: bool = False  # Failures will be judged, and may be excused.
    narrowing: tuple[str, ...] = ()  # The paths and options that choose among the job's files.
    # Only some tests of these files are selected, so their time is not that of the file.
    narrowed_files: tuple[str, ...] = ()

    @property
    def noun(self) -> str:
        """The word for one of the runs that share a job."""
        return "runner" if self.build else "shard"


@frozen
class Notice(Event):
    text: str


@frozen
class WorkTaken(Event):
    """The runner has leased work from a build's queue."""

    file: str
    units: int
    estimate: float
    lease: int


@frozen
class UnitStarted(Event):
    unit: int
    file: str
    seed: int
    serial: bool
    log: str
    isolation: Isolation = Isolation.FILE
    part: Part = WHOLE
    is_follow_up: bool = False  # The unit takes tests that an earlier unit has announced.
    variant: str = ""
    devices: tuple[str, ...] = ()  # The devices that the unit has leased.
    at: float = 0.0  # Seconds into its shard's run.
    shard: int = 0  # Set only in a merged report.
    shards_seed: int | None = None  # Set only in a merged report; each shard may draw its own.
    is_joining: bool = False  # An idle worker has come to help one that is still running.
    is_piece: bool = False  # Several workers divide the same tests among them, piece by piece.
    files: tuple[str, ...] = ()  # Set if the unit has several; `file` is then their directory.
    sees_all_devices: bool = False  # The worker sees all the job's devices, its leased one first.


@frozen
class UnitCollected(Event):
    """Tests that the unit will run. A large file sends several of these."""

    unit: int
    tests: tuple[str, ...]


@frozen
class UnitLeft(Event):
    """Tests of the job that the unit collected, and leaves to other parts of its file."""

    unit: int
    tests: tuple[str, ...]


@frozen
class UnitGave(Event):
    """Tests of the unit that have gone into the build's queue, for any runner to take."""

    unit: int
    tests: tuple[str, ...]


@frozen
class UnitSelected(Event):
    """The unit's collection is over."""

    unit: int
    left_out: dict[LeftOut, int]
    choices: tuple[Choice, ...]
    grounds: Grounds | None = None
    listed: tuple[str, ...] = ()  # Entries of the expected failures, for tests that it left out.


@frozen
class TestStarted(Event):
    unit: int
    id: str


@frozen
class StillRunning(Event):
    unit: int
    subject: str
    seconds: float
    is_quiet: bool = False  # It neither prints nor computes.


@frozen
class TestFinished(Event):
    unit: int
    file: str
    result: Result


@frozen
class SetUpTimed(Event):
    """The set-up time within a test's duration.

    Every worker that runs a test of the same class or module spends these seconds again.
    """

    unit: int
    id: str
    of_class: float
    of_module: float


@frozen
class SuiteCollected(Event):
    """What a session collected when it runs only part of its job, so `merge` can judge it all."""

    # For each file, the number of its tests and a digest of their names.
    files: dict[str, tuple[int, str]]
    judges: tuple[str, ...] = ()  # The hooks and options that can set a session's exit code.
    gates: tuple[str, ...] = ()  # The judges that are known to be able to fail the run.


@frozen
class Relayed(Event):
    """pytest's reports on a test, or warnings of no one test, for `SuiteCollected.judges`."""

    unit: int
    id: str
    reports: tuple[dict[str, Any], ...] = ()
    warnings: tuple[tuple[Any, ...], ...] = ()


@frozen
class GateFed(Event):
    """Tests have changed an object that a gate reads, so `merge` must run them in one process."""

    unit: int


@frozen
class CoverageLimit(Event):
    """The limit of pytest-cov. It holds for the whole job, so `merge` checks it."""

    least: float
    precision: int
    config_file: str = ""  # Relative to the directory of the run.


@frozen
class UnitFinished(Event):
    """A unit has ended. This comes once for every unit, also for one that never started."""

    unit: int
    file: str
    duration: float = 0.0
    error: str | None = None  # A failure that belongs to no test.
    skipped: str | None = None  # Why the whole file ran nothing.
    complete: bool = True  # False if the run stopped before the unit's end.
    follow_ups: int = 0  # How many new units take tests that this one left.
    forked: bool = False
    host: str = ""  # The session that the unit ran in or was forked from. Empty if it had its own.
    is_kept: bool = False  # Its process was not dropped: later files are forked from it.
    # It changed the project's objects, and later files did not see that.
    has_left_state: bool = False
    warnings: int = 0
    leaks: tuple[Leak, ...] = ()  # The leaks of the unit's classes and module.
    import_seconds: float = 0.0
    peak_memory: int = 0  # Bytes, for the worker's whole process tree.
    cpu_seconds: float = 0.0  # For the whole process tree, when it was last measured.
    ending: Ending | None = None  # Set if the error is that the worker was lost.
    import_error: str = ""  # Repeated in `error`, unless the import is expected to fail.
    is_shards_failure: bool = False  # In a merge: the error only says that a shard failed.
    at: float = 0.0


@frozen
class RetryStarted(Event):
    id: str
    waiting: int  # How many failures are queued after this one.


@frozen
class TestRetried(Event):
    """A further attempt at a test that has failed."""

    circumstances: str  # Such as "alone", or "after 41 tests".
    result: Result
    is_fork: bool = False  # The attempt was forked from a checkpoint, not run in its own worker.


@frozen
class TestJudged(Event):
    unit: int
    id: str
    diagnosis: Diagnosis
    is_excused: bool  # The failure does not fail the run.
    command: str = ""  # Shows the dependence, or goes on with the search.
    beside: tuple[str, ...] = ()  # The files that were running when it failed.
    seconds: float = 0.0  # How long it took to reach the verdict.
    at: float = 0.0


@frozen
class ShardMerged(Event):
    index: int
    workers: int
    duration: float | None  # None if it is unfinished.
    machine: str
    runner: str = ""


@frozen
class Sampled(Event):
    """The machine's free resources, sampled every few seconds."""

    free_memory: int
    free_disk: int
    cpu_percent: float


@frozen
class LastPassed(Event):
    """When a test whose failure stands last passed, according to the history."""

    id: str
    commit: str
    date: str
    is_same_tree: bool = False  # That commit is the present one, with no change then or now.


@frozen
class CoverageMeasured(Event):
    percent: float


@frozen
class PluginOutput(Event):
    """What pytest and its plugins print once for the run."""

    text: str
    is_header: bool = False


@frozen
class GateFailed(Event):
    """A check of the run as a whole fails it."""

    gate: str
    reason: str


@frozen
class RunStopping(Event):
    reason: str


@frozen
class RunFinished(Event):
    status: Status
    exit_code: ExitCode
    duration: float


Consumer = Callable[[Event], None]


def broadcast(*consumers: Consumer) -> Consumer:
    def emit(event: Event) -> None:
        for consume in consumers:
            consume(event)

    return emit
