"""What has come of a test or a run, and what a test has leaked."""

import re
from enum import Enum, IntEnum
from signal import Signals

from testrunner.metadata import Harm
from testrunner.support.records import frozen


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


class DeviceUse(str, Enum):
    """What a test was measured to do with its job's card."""

    NONE = "none"
    SOME = "some"
    PROCESSES = "processes"  # The test only started processes, whose use cannot be watched.
    UNKNOWN = "unknown"  # The job has no card, or its backend counts no allocations.


class Author(str, Enum):
    """Whose line has made a change, as far as the source shows."""

    TEST = "test"
    FIXTURE = "fixture"  # It runs again before each test that uses it.
    PROJECT = "project"
    OWNER = "owner"  # The code to which that state belongs has set it up. That is nobody's leak.
    UNKNOWN = "unknown"


@frozen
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


@frozen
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


@frozen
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
