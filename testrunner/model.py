"""The frozen values that planning, execution, workers and reports share."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from hashlib import sha256
from pathlib import PurePath
from signal import Signals

from testrunner.ids import TestId
from testrunner.metadata import Frequency, Harm, Isolation


class ExitCode(IntEnum):
    PASSED = 0
    FAILED = 1
    USAGE = 2
    NOTHING_SELECTED = 5
    INTERRUPTED = 130


class Status(str, Enum):
    """How a run ended."""

    PASSED = "passed"
    FAILED = "failed"
    INTERRUPTED = "interrupted"

    @classmethod
    def of(cls, exit_code: ExitCode) -> "Status":
        return cls.__members__.get(exit_code.name, cls.FAILED)


class Outcome(str, Enum):
    """How a test ended."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    NOT_RUN = "not-run"

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMEOUT)


class Verdict(str, Enum):
    """What running a failed test again has shown."""

    CONSISTENT = "consistent"
    FLAKY = "flaky"
    ORDER_DEPENDENT = "order-dependent"
    BRITTLE = "brittle"
    INCONCLUSIVE = "inconclusive"


class DeviceUse(str, Enum):
    """What a test was measured to do with its job's card."""

    NONE = "none"
    SOME = "some"
    PROCESSES = "processes"  # Nothing itself, but it has started some, which cannot be watched.
    UNKNOWN = "unknown"  # The job has no card, or its backend counts no allocations.


class Watch(IntEnum):
    """What is looked at after each test, besides the named states."""

    NOTHING = 0
    PATCHES = 1  # The attributes of modules, classes and global objects.
    OBJECTS = 2  # Also containers, caches and locks. Copies of these keep their contents alive.


class Check(str, Enum):
    """Why a file runs once more, as pytest would run it, and so what counts in that run."""

    TEAR_DOWNS = "tear-downs"  # Its tests were isolated from them.
    TESTS = "tests"  # It was split.
    SESSION = "session"  # All files run again, since the session's end has not seen what they did.


def without_parameters(test_id: str) -> str:
    """A path may have brackets too, and parameters may have `::`."""
    test = TestId.parse(test_id)
    return str(TestId(test.file, test.function))


def renamings(ids: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """For two collections whose parameters differ: the ids, each with the known one that it is.

    They are paired in order, where a test has as many strange ids as known ones are missing.
    """
    common = set(ids).intersection(known)
    strange: defaultdict[str, list[str]] = defaultdict(list)
    missing: defaultdict[str, list[str]] = defaultdict(list)
    for names, by_test in ((ids, strange), (known, missing)):
        for name in (name for name in names if name not in common):
            by_test[without_parameters(name)].append(name)
    pairs: dict[str, str] = {}
    for test in strange:
        if len(strange[test]) == len(missing[test]):
            pairs.update(zip(strange[test], missing[test], strict=True))
    return pairs


def class_of(test_id: str) -> str:
    """The outermost one; empty for a test outside any class."""
    name, is_class, _ = TestId.parse(test_id).function.partition("::")
    return name if is_class else ""


@dataclass(frozen=True)
class Part:
    """A rule for which of a file's tests to take, since source text cannot list them all."""

    classes: tuple[str, ...] = ()
    is_rest: bool = True  # It takes all but those classes.
    slice: tuple[int, int] = (1, 1)  # The kth of n parts of that.

    def takes(self, test_id: str) -> bool:
        if (class_of(test_id) in self.classes) == self.is_rest:
            return False
        # By the id alone, so that a test which only some machines collect moves no other.
        index, count = self.slice
        name = TestId.parse(test_id).name.encode(errors="backslashreplace")
        return count == 1 or int.from_bytes(sha256(name).digest()[:8], "big") % count == index - 1

    def __str__(self) -> str:
        names = ", ".join(name or "its functions" for name in self.classes)
        words = [f"all but {names}" if self.is_rest else names] if names else []
        return ", ".join(words + ["slice {} of {}".format(*self.slice)] * (self.slice[1] > 1))


WHOLE = Part()
ALL_DEVICES = 1024
MOST_SHARDS = 10_000
STARTUP = "(start-up)"  # In the history, as if it were a class: the time outside the tests.
SETUP_OF = (
    "(set-up) "  # There too, before a class's name: the part of its time that each slice pays.
)
LONGEST_UNIT = 600.0  # Seconds, as far as a file can be divided. This bounds a replay.
DIST_MODES = ("each", "load", "loadfile", "loadgroup", "loadscope", "no", "worksteal")


def piece_size(tests: int) -> int:
    """How many of a unit's tests a worker takes at a time: a 64th of them, and at most 50."""
    return min(50, -(-tests // 64))


@dataclass(frozen=True)
class Step:
    """A command that has to succeed before a unit's tests can be imported."""

    directory: str
    command: tuple[str, ...]
    removes: str = ""  # A directory to delete first.
    is_optional: bool = False  # Its program exists only in some builds.


@dataclass(frozen=True)
class Handler:
    """A function of PyTorch's `run_test.py`, which alone knows how to run a unit."""

    name: str  # Of the file, as the script knows it.
    options: tuple[tuple[str, ...], ...]  # For the script, each with its values.
    pytest_args: tuple[str, ...]

    def id_for(self, file: str, test_id: str) -> str:
        """Where it runs another file, the name of that comes between the unit's and the test's."""
        path, inner = TestId.parse(test_id)
        if PurePath(path).stem == PurePath(self.name).name:
            return f"{file}::{inner}"
        return f"{file}::{PurePath(path).name}::{inner}"


@dataclass(frozen=True)
class Launch:
    """What is special about starting a unit. It is worked out on each machine, and never stored."""

    variant: str = ""  # The file runs once for each, and its tests' ids end with `[variant]`.
    path: str = ""  # What pytest is given, for an entry that is not a file of that name.
    abroad: str = ""  # The path of a file that lies in another root.
    variables: tuple[tuple[str, str], ...] = ()
    keyword: str = ""  # An expression that the tests must match, besides `-k`.
    arguments: tuple[str, ...] = ()  # More for pytest.
    handler: Handler | None = None
    wrapper: tuple[str, ...] = ()  # An MPI launcher; the first rank reports.
    steps: tuple[Step, ...] = ()
    installs: tuple[str, ...] = ()  # Where the steps put packages.
    shared_classes: tuple[str, ...] = ()  # With a process for each test, these get one in all.
    isolates: bool = False  # So does PyTorch's own runner, which makes that the reference.
    must_fail: bool = False
    reruns: int = 0  # Within one process, before a failure is called consistent.
    priority: float = 0.0  # Higher starts sooner.


PLAIN = Launch()


@dataclass(frozen=True)
class Unit:
    """One file, or part of one, to run in one worker."""

    file: str  # From pytest's rootdir, so it is also how the ids of its tests begin.
    select: tuple[str, ...] = ()  # What the user wrote after `file::`; each must match.
    tests: tuple[str, ...] | None = None  # Exactly these ids, in this order.
    part: Part = WHOLE
    serial: bool = False
    as_main: bool = False
    estimate: float = 0.0
    isolation: Isolation = Isolation.FILE  # For the classes that state none.
    imports: tuple[str, ...] = ()  # Several files in one process: all of them, `file` included.
    takes_imports: bool = False  # The tests of those other files are the unit's too.
    avoided: tuple[str, ...] = ()  # Tests that must not run.
    launch: Launch = PLAIN
    devices: int = 1  # To lease, as far as the job has them.
    is_narrow: bool = False  # Its tests are known to need just one, so it sees no other.
    slot: int | None = None  # If it must run in that one of the pool's.
    startup: float | None = None  # Seconds that its worker takes besides the tests, if known.
    may_divide: bool = False  # Idle workers may take some of its tests.
    position: int = 0  # Of its first test in `session.items`, where that order is kept.
    is_piece: bool = False  # Its `tests` are those that one of several workers has taken.
    claim: int = 0  # The number of the lease under which a build's queue has given it out.

    @property
    def key(self) -> tuple[str, str]:
        """Equal for the parts of one pass over a file."""
        return self.file, self.launch.variant

    @property
    def is_joint(self) -> bool:
        """It is several files that share their workers, and `file` is their directory."""
        return self.takes_imports and self.file not in self.imports

    @property
    def files(self) -> tuple[str, ...]:
        """Whose tests it runs."""
        return self.imports if self.is_joint else (self.file,)

    def sliced(self, pieces: int) -> list["Unit"]:
        index, count = self.part.slice
        parts = (
            replace(self.part, slice=(index + count * n, count * pieces)) for n in range(pieces)
        )
        return [replace(self, part=part, estimate=self.estimate / pieces) for part in parts]

    def takes(self, test_id: str) -> bool:
        """Of its file's tests."""
        variant = self.launch.variant
        return self.part.takes(test_id) and (not variant or test_id.endswith(f"[{variant}]"))


def whole_files(units: Iterable[Unit]) -> list[Unit]:
    """One for each pass over a file, with the tests of all its pieces."""
    whole: dict[tuple[str, str], Unit] = {}
    for unit in units:
        earlier = whole[unit.key].tests if unit.key in whole else ()
        tests = None if earlier is None or unit.tests is None else (*earlier, *unit.tests)
        tests = None if unit.is_piece else tests
        whole[unit.key] = replace(unit, part=WHOLE, tests=tests, is_piece=False)
    return list(whole.values())


class Author(str, Enum):
    """Whose line has made a change, as far as the source shows."""

    TEST = "test"
    FIXTURE = "fixture"  # It runs again before each test that uses it.
    PROJECT = "project"
    OWNER = "owner"  # The code to which that state belongs has set it up. That is nobody's leak.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Leak:
    """Global state that a test, a class or a module left changed."""

    state: str
    before: str
    after: str
    restored: bool
    kind: str  # The state without its entry, such as `os.environ`.
    advice: str
    scope: str = ""  # The id of the test, class or file.
    allowed: bool = False  # It is on the allow-list, or in the baseline.
    place: str = ""  # The file and line that seem to have made the change.
    author: Author = Author.UNKNOWN
    harm: Harm = Harm.RESULTS

    @property
    def is_running(self) -> bool:
        return self.kind in (THREADS, CHILD_PROCESSES)

    def __str__(self) -> str:
        fate = "restored" if self.restored else "not restored"
        return f"{self.state}: {self.before} -> {self.after} ({fate})"


# The fingerprints of a test that has called `pytest.exit`, failed only for its leak, or hung.
HALTED, LEAKED, TIMED_OUT = "pytest.exit", "leak", "timeout"
DEBUGGED = "debugger"  # And of one that has stopped at a breakpoint, as any retry would.
RETRIED = "retried"  # And of one that its handler has retried already.
DREW = "random numbers of its own"  # A clue that only a probe's victim gets.
# Kinds of leak.
THREADS, CHILD_PROCESSES, EXTRA_IMPORT = "threads", "child processes", "extra import"


@dataclass(frozen=True)
class Ending:
    """What became of a process that did not end well."""

    exit_code: int | None
    timeout: float | None = None  # The limit, if it was ended for passing that.
    is_at_exit: bool = False  # Its tests were over.

    @property
    def signal(self) -> str | None:
        return next((s.name for s in Signals if -s == self.exit_code and not self.timeout), None)

    def __str__(self) -> str:
        if self.timeout:
            return f"timed out after {self.timeout:g} s"
        return (
            f"was killed by {self.signal}" if self.signal else f"exited with code {self.exit_code}"
        )


@dataclass(frozen=True)
class Result:
    id: str
    outcome: Outcome
    duration: float = 0.0
    message: str = ""  # One line: the exception, or the reason for a skip.
    detail: str = ""  # The traceback and captured output of a failure.
    properties: tuple[tuple[str, str], ...] = ()
    leaks: tuple[Leak, ...] = ()
    clues: tuple[str, ...] = ()  # State that moved, but through no fault of the test.
    warnings: tuple[str, ...] = ()  # Their categories. Only a trial records them.
    fingerprint: str = ""  # Equal for two failures that are the same.
    machine: str = ""  # What was wrong with the machine when it failed.
    is_out_of_memory: bool = False
    is_killed_for_limit: bool = False  # By the runner, as all workers together had too much memory.
    is_in_fixture: bool = False  # It failed first in its set-up or tear-down.
    ending: Ending | None = None  # Of its process, for a crash or a timeout.
    is_listed: bool = False  # As an expected failure, by the runner rather than by a mark.
    listed_for: str = ""  # The reason and the link in that list.
    missing: str = ""  # The operator for lack of which it has failed.
    is_on_host: bool = False  # It has neither used the job's device nor been meant to.
    device_use: DeviceUse = DeviceUse.UNKNOWN
    place: str = ""  # The file and line that raised.
    # A wider fixture or scope whose failing tear-down pytest charges to this test,
    torn_down: str = ""
    own_outcome: Outcome | None = None  # and how the test ended apart from that.
    seeds: str = ""  # Those that plugins have drawn for its process alone.
    # Of a further attempt, the two ways in which it can be unlike the first:
    changed_file: str = ""  # It read this, which has changed since the run began.
    is_renamed: bool = False  # pytest gave it another id this time.

    @property
    def signature(self) -> str:
        """Equal for two attempts that have ended in the same way."""
        if not self.outcome.is_failure:
            return self.outcome.value
        if self.outcome is Outcome.TIMEOUT:
            return TIMED_OUT
        if self.ending:
            return f"crash: {self.ending}{' at exit' * self.ending.is_at_exit}"
        return self.fingerprint or re.sub(r"0x[0-9a-f]+|\d+", "#", self.message)


class Tier(IntEnum):
    """Kinds of state, in the order of suspicion."""

    NAMED = 0
    OWN = 1  # An object of the project or of its tests.
    FILE = 2
    LIBRARY = 3
    IMPORT = 4


@dataclass(frozen=True)
class StateChange:
    """What a culprit has done to one piece of state. Each place is a file and a line."""

    name: str
    before: str = ""
    after: str = ""
    advice: str = ""
    changed_at: str = ""
    called_at: str = ""  # In the test, if the change was made further in.
    used_at: str = ""  # By the victim.
    tier: Tier = Tier.NAMED
    can_restore: bool = True
    is_patch: bool = False  # It was a function or a class.
    is_generator: bool = False  # Of random numbers.


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict | None  # None if the test could not be made to fail.
    evidence: str = ""  # As in "failed 0/5 alone, 5/5 after 41 tests".
    note: str = ""
    culprits: tuple[str, ...] = ()
    cleaners: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    is_state_a_guess: bool = False  # It has changed, but that may have no effect.
    is_proved: bool = False  # With `state` put back, the test ends as it does alone.
    changes: tuple[StateChange, ...] = ()  # For each of those.
    # The fewest tests and imports known to make it fail, or to make a brittle test pass.
    order: tuple[str, ...] = ()
    reset: bool = True  # Whether that is with reset.
    probes: int = 0
    is_cut_short: bool = False
    is_own_doing: bool = False  # The runner's: the test passes as plain pytest would run it.
    cause: str = ""  # What the runner did.
    cure: str = ""
    is_renamed: bool = False  # Its id changes with each collection.
    pollutes_itself: bool = False  # It is its own culprit.
    has_passed_as_run: bool = False  # It is inconclusive, but has passed a replay.
    shared_with: str = ""  # The test whose diagnosis was found to hold for this one too.


@dataclass(frozen=True)
class Choice:
    """Why a class, or a test with metadata of its own, is in the job or not."""

    scope: str
    selected: bool
    reason: str
    count: int
    frequency: Frequency = Frequency.PULL


@dataclass(frozen=True)
class Grounds:
    """What a unit selected its tests by."""

    values: dict[str, str] = field(default_factory=dict)  # Of the options that may select.
    used: tuple[str, ...] = ()  # Those that did leave a test out.
    devices: int = 0  # If a test was left out for lack of devices, the fewest that one needs.
