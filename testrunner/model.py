"""The frozen values that planning, execution, workers and reports share."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from hashlib import sha256
from pathlib import PurePath
from signal import Signals

from testrunner.ids import SEPARATOR, TestId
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
    PROCESSES = "processes"  # The test only started processes, whose use cannot be watched.
    UNKNOWN = "unknown"  # The job has no card, or its backend counts no allocations.


class Watch(IntEnum):
    """What is looked at after each test, besides the named states."""

    NOTHING = 0
    PATCHES = 1  # The attributes of modules, classes and global objects.
    OBJECTS = 2  # Also containers, caches and locks. Copies of these keep their contents alive.


class Check(str, Enum):
    """Why a file runs once more, as pytest would run it, and so what counts in that run."""

    TEAR_DOWNS = "tear-downs"  # The file's tests were isolated from the tear-downs.
    TESTS = "tests"  # The file was split.
    SESSION = "session"  # All files run again, since the session's end has not seen what they did.


def without_parameters(test_id: str) -> str:
    """Drop the id's parameters. A path may have brackets too, and parameters may have `::`."""
    test = TestId.parse(test_id)
    return str(TestId(test.file, test.function))


def enclosing_scope(test_id: str) -> str:
    """Return the id of the innermost class or file around a test or class; empty for a file."""
    test = TestId.parse(test_id)
    return str(test.parent) if test.function else ""


def renamings(ids: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """Map ids to their known counterparts, where two collections have different parameters.

    A function's ids are paired in order, if it has as many unknown ids as known ones are missing.
    """
    common = set(ids).intersection(known)
    unknown = _by_function(name for name in ids if name not in common)
    missing = _by_function(name for name in known if name not in common)
    pairs: dict[str, str] = {}
    for function in unknown:
        if len(unknown[function]) == len(missing[function]):
            pairs.update(zip(unknown[function], missing[function], strict=True))
    return pairs


def _by_function(ids: Iterable[str]) -> defaultdict[str, list[str]]:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for test_id in ids:
        groups[without_parameters(test_id)].append(test_id)
    return groups


def class_of(test_id: str) -> str:
    """Return the name of the test's outermost class; empty for a test outside any class."""
    name, is_class, _ = TestId.parse(test_id).function.partition(SEPARATOR)
    return name if is_class else ""


@dataclass(frozen=True)
class Part:
    """A rule for which of a file's tests to take, since source text cannot list them all."""

    classes: tuple[str, ...] = ()
    is_rest: bool = True  # If true, the part has all classes but `classes`.
    slice: tuple[int, int] = (1, 1)  # The kth of n slices of those tests.

    def takes(self, test_id: str) -> bool:
        is_named = class_of(test_id) in self.classes
        is_included = not is_named if self.is_rest else is_named
        if not is_included:
            return False
        # The id alone decides, so a test that only some machines collect moves no other.
        index, count = self.slice
        name = TestId.parse(test_id).name.encode(errors="backslashreplace")
        return count == 1 or int.from_bytes(sha256(name).digest()[:8], "big") % count == index - 1

    def __str__(self) -> str:
        names = ", ".join(name or "its functions" for name in self.classes)
        words = []
        if names:
            words.append(f"all but {names}" if self.is_rest else names)
        index, count = self.slice
        if count > 1:
            words.append(f"slice {index} of {count}")
        return ", ".join(words)


WHOLE = Part()
ALL_DEVICES = 1024
MOST_SHARDS = 10_000
STARTUP = "(start-up)"  # The history keeps a file's time outside its tests under this class name.
# The history keeps a class's set-up time, which each slice pays, under this prefix and its name.
SETUP_OF = "(set-up) "
LONGEST_UNIT = 600.0  # Seconds, as far as a file can be divided. This bounds a replay.
DIST_MODES = ("each", "load", "loadfile", "loadgroup", "loadscope", "no", "worksteal")


def piece_size(tests: int) -> int:
    """How many of a unit's tests a worker takes at a time: a 64th of them, and at most 50."""
    return min(50, (tests + 63) // 64)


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

    name: str  # The test file's name, as the script knows it.
    options: tuple[tuple[str, ...], ...]  # The script's options, each with its values.
    pytest_args: tuple[str, ...]

    def id_for(self, file: str, test_id: str) -> str:
        """Return the test's id within the unit's file.

        If the handler runs another file, that file's name goes between the unit's and the test's.
        """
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
    arguments: tuple[str, ...] = ()  # Further arguments for pytest.
    handler: Handler | None = None
    wrapper: tuple[str, ...] = ()  # An MPI launcher; the first rank reports.
    steps: tuple[Step, ...] = ()
    installs: tuple[str, ...] = ()  # Where the steps put packages.
    shared_classes: tuple[str, ...] = ()  # Under per-test isolation, these still share a process.
    # PyTorch's runner also isolates these tests, so isolation is the reference.
    isolates: bool = False
    must_fail: bool = False
    reruns: int = 0  # How often to rerun within one process before a failure is called consistent.
    priority: float = 0.0  # Higher starts sooner.


PLAIN = Launch()


@dataclass(frozen=True)
class Unit:
    """One file, or part of one, to run in one worker."""

    file: str  # Relative to pytest's rootdir, so it is also how the ids of its tests begin.
    select: tuple[str, ...] = ()  # What the user wrote after `file::`; each must match.
    tests: tuple[str, ...] | None = None  # Exactly these ids, in this order.
    part: Part = WHOLE
    serial: bool = False
    as_main: bool = False
    estimate: float = 0.0
    isolation: Isolation = Isolation.FILE  # Applies to the classes that state no isolation.
    imports: tuple[str, ...] = ()  # Several files in one process: all of them, `file` included.
    takes_imports: bool = False  # The unit also runs the tests of the other files in `imports`.
    avoided: tuple[str, ...] = ()  # Tests that must not run.
    launch: Launch = PLAIN
    devices: int = 1  # How many devices to lease, as far as the job has them.
    is_narrow: bool = False  # Its tests are known to need just one device, so it sees no other.
    slot: int | None = None  # The pool's slot in which the unit must run, if any.
    startup: float | None = None  # Seconds that its worker takes besides the tests, if known.
    may_divide: bool = False  # Idle workers may take some of its tests.
    position: int = 0  # The index of its first test in `session.items`, where that order is kept.
    is_piece: bool = False  # Its `tests` are those that one of several workers has taken.
    claim: int = 0  # The number of the lease under which a build's queue has given it out.

    @property
    def key(self) -> tuple[str, str]:
        """A key that is equal for all parts of one pass over a file."""
        return self.file, self.launch.variant

    @property
    def is_joint(self) -> bool:
        """Whether it is several files that share their workers; `file` is then their directory."""
        return self.takes_imports and self.file not in self.imports

    @property
    def files(self) -> tuple[str, ...]:
        """The files whose tests the unit runs."""
        return self.imports if self.is_joint else (self.file,)

    def sliced(self, pieces: int) -> list["Unit"]:
        index, count = self.part.slice
        parts = (
            replace(self.part, slice=(index + count * n, count * pieces)) for n in range(pieces)
        )
        return [replace(self, part=part, estimate=self.estimate / pieces) for part in parts]

    def takes(self, test_id: str) -> bool:
        """Whether this test of the unit's file belongs to the unit's part and variant."""
        variant = self.launch.variant
        return self.part.takes(test_id) and (not variant or test_id.endswith(f"[{variant}]"))


def whole_files(units: Iterable[Unit]) -> list[Unit]:
    """Join the units of each pass over a file into one, with the tests of all its pieces."""
    whole: dict[tuple[str, str], Unit] = {}
    for unit in units:
        earlier = whole[unit.key].tests if unit.key in whole else ()
        if earlier is None or unit.tests is None or unit.is_piece:
            tests = None
        else:
            tests = (*earlier, *unit.tests)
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


# Special values of `Result.fingerprint`.
HALTED = "pytest.exit"  # The test has called `pytest.exit`.
LEAKED = "leak"  # The test has failed only for its leak.
TIMED_OUT = "timeout"
DEBUGGED = "debugger"  # The test has stopped at a breakpoint, as any retry would.
RETRIED = "retried"  # The test's handler has retried it already.

DREW = "random numbers of its own"  # A clue that only a probe's victim gets.

# Special values of `Leak.kind`.
THREADS = "threads"
CHILD_PROCESSES = "child processes"
EXTRA_IMPORT = "extra import"


@dataclass(frozen=True)
class Ending:
    """What became of a process that did not end well."""

    exit_code: int | None
    timeout: float | None = None  # The limit, if it was ended for passing that.
    is_at_exit: bool = False  # Its tests were over.

    @property
    def signal(self) -> str | None:
        if self.timeout:
            return None
        return next((signal.name for signal in Signals if -signal == self.exit_code), None)

    def __str__(self) -> str:
        if self.timeout:
            return f"timed out after {self.timeout:g} s"
        if self.signal:
            return f"was killed by {self.signal}"
        return f"exited with code {self.exit_code}"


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
    warnings: tuple[str, ...] = ()  # The categories of its warnings. Only a trial records them.
    fingerprint: str = ""  # Equal for two failures that are the same.
    machine: str = ""  # What was wrong with the machine when it failed.
    is_out_of_memory: bool = False
    # The runner killed it, as all workers together used too much memory.
    is_killed_for_limit: bool = False
    is_in_fixture: bool = False  # It failed first in its set-up or tear-down.
    ending: Ending | None = None  # How its process ended, for a crash or a timeout.
    is_listed: bool = False  # The list of expected failures has it, rather than a mark.
    listed_for: str = ""  # The reason and the link in that list.
    missing: str = ""  # The operator for lack of which it has failed.
    is_on_host: bool = False  # It has neither used the job's device nor been meant to.
    device_use: DeviceUse = DeviceUse.UNKNOWN
    place: str = ""  # The file and line that raised.
    # A wider fixture or scope whose failing tear-down pytest charges to this test.
    torn_down: str = ""
    own_outcome: Outcome | None = None  # How the test ended, apart from that tear-down.
    seeds: str = ""  # The seeds that plugins have drawn for this test's process alone.
    # The next two fields say how a further attempt was unlike the first.
    # A file that the attempt read, and that has changed since the run began.
    changed_file: str = ""
    is_renamed: bool = False  # pytest gave it another id this time.

    @property
    def signature(self) -> str:
        """A text that is equal for two attempts that have ended in the same way."""
        if not self.outcome.is_failure:
            return self.outcome.value
        if self.outcome is Outcome.TIMEOUT:
            return TIMED_OUT
        if self.ending:
            suffix = " at exit" if self.ending.is_at_exit else ""
            return f"crash: {self.ending}{suffix}"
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
    called_at: str = ""  # The calling line in the test, if the change was made further in.
    used_at: str = ""  # Where the victim uses the state.
    tier: Tier = Tier.NAMED
    can_restore: bool = True
    is_patch: bool = False  # The state was a function or a class.
    is_generator: bool = False  # The state is a random number generator.


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict | None  # None if the test could not be made to fail.
    evidence: str = ""  # As in "failed 0/5 alone, 5/5 after 41 tests".
    note: str = ""
    culprits: tuple[str, ...] = ()
    cleaners: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    is_state_a_guess: bool = False  # The state has changed, but that may have no effect.
    is_proved: bool = False  # With `state` put back, the test ends as it does alone.
    changes: tuple[StateChange, ...] = ()  # The details of each entry of `state`.
    # The fewest tests and imports known to make it fail, or to make a brittle test pass.
    order: tuple[str, ...] = ()
    reset: bool = True  # Whether `order` has its effect with reset on.
    probes: int = 0
    is_cut_short: bool = False
    # The runner caused it: the test passes as plain pytest would run it.
    is_own_doing: bool = False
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

    # The values of the options that may select.
    values: dict[str, str] = field(default_factory=dict)
    used: tuple[str, ...] = ()  # The options that did leave a test out.
    devices: int = 0  # If a test was left out for lack of devices, the fewest that one needs.
