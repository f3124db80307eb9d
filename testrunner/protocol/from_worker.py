"""The messages that a worker sends to the controller."""

from testrunner.events import (
    GateFed,
    Notice,
    Relayed,
    SetUpTimed,
    SuiteCollected,
    UnitLeft,
    UnitSelected,
)
from testrunner.model.results import Leak, Result
from testrunner.model.units import Check
from testrunner.model.verdicts import StateChange
from testrunner.protocol.places import Cursor
from testrunner.protocol.with_session import (
    CollectionOver,
    Concluding,
    Configured,
    CoverageLeft,
    Found,
    Importing,
    Listening,
    SessionConfigured,
)
from testrunner.support.environment import Changes
from testrunner.support.records import frozen


@frozen
class Needs:
    """What deferred tests need of the worker that runs them."""

    is_serial: bool
    devices: int
    slot: int | None
    is_narrow: bool = False  # They need just one device, so their worker is to see no other.
    position: int = 0  # Their index in `session.items`, if tests of other files run first.


@frozen
class Collected:
    tests: tuple[str, ...]
    # If given, the tests are left to a worker that meets these needs.
    deferred: Needs | None = None


@frozen
class DevicesLacking:
    """Tests of the worker's unit that only a runner with so many devices can run."""

    tests: tuple[str, ...]
    devices: int


@frozen
class Divisible:
    """The worker is going to take the tests that it has announced piece by piece."""

    cursor: Cursor
    cuts: tuple[int, ...]  # Where each piece starts, and where the last one ends.


@frozen
class PieceTaken:
    """The worker has taken a piece, given by its indexes among the announced tests."""

    start: int
    stop: int


@frozen
class Retired:
    """The worker has run long enough, and takes no further piece."""


@frozen
class StateLeftForLaterTests:
    """This test has left something that later ones of its file would find under pytest."""

    test: str


@frozen
class LeftState:
    """The worker's tests have changed the project's objects, and that ends with its process."""


@frozen
class Started:
    id: str
    log_offset: int


@frozen
class Finished:
    result: Result


@frozen
class Leaked:
    leaks: tuple[Leak, ...]
    clues: tuple[str, ...]
    by_test: bool  # The running test has leaked. Otherwise a class or the module has ended.


@frozen
class Warned:
    """A trial has given a warning. Many warnings are given only once in a process."""

    category: str


@frozen
class ChangesObserved:
    """The changes of state that a proof has seen."""

    changes: tuple[StateChange, ...]
    # The names that forks have proved, or None if they could not tell.
    proved: tuple[str, ...] | None


@frozen
class PathUsed:
    """A path that a test has opened, or has changed."""

    test: str
    path: str
    is_read: bool
    is_written: bool
    is_appended: bool = False


@frozen
class Checkpoint:
    """How the victim ended in the next fork."""

    result: Result


@frozen
class Progressed:
    """A test has begun or ended in a process whose results come only at the end."""


@frozen
class Restart:
    """The worker stops after this test, and the rest needs a new one."""

    reason: str | None
    repeats_test: bool = False  # The running test gets no result here, and is run again.


@frozen
class SecretsSet:
    """The secrets in the worker's environment, to which the suite may have added."""

    variables: dict[str, str]


@frozen
class Halted:
    """The suite has called `pytest.exit`."""

    reason: str
    is_failure: bool
    is_by_hook: bool = False  # Instead, a hook has set the session's `shouldstop` or `shouldfail`.


@frozen
class ChangeHidden:
    """A test has changed something that code in another process would have seen under pytest."""

    check: Check
    test: str


@frozen
class Problem:
    """A failure outside any test."""

    text: str
    is_import: bool = False


@frozen
class Rejected:
    """The command line is wrong in a way that only a worker can see."""

    text: str


@frozen
class FileSkipped:
    reason: str


@frozen
class Debugging:
    """Someone is at a debugger's prompt, so timeouts are off."""

    is_at_prompt: bool
    pid: int = 0  # The process id of the worker, or of its isolated child.


@frozen
class Ended:
    """pytest or the script returned. Only the interpreter's exit is left."""

    exit_code: int
    warnings: int = 0
    peak_memory: int = 0
    has_end_hooks: bool = False  # A plugin or a conftest may have a say in the exit code.
    is_overruled: bool = False  # Such a hook has set the exit code.


@frozen
class Stale:
    """A preloaded module is not what this worker would have imported, so it has quit."""

    module: str
    reason: str
    changes: Changes | None = None  # With these variables, the preload would have been right.


@frozen
class Imported:
    """Which of `LEARNED_MODULES` the file has imported, where a fork server could do that."""

    modules: tuple[str, ...]


@frozen
class Explanation:
    """A note that is shown only with `-v`."""

    text: str


# A worker does not know the number of its unit, so its events have 0.
Message = (
    Collected
    | UnitLeft
    | UnitSelected
    | DevicesLacking
    | Divisible
    | PieceTaken
    | Retired
    | StateLeftForLaterTests
    | LeftState
    | Started
    | Finished
    | SetUpTimed
    | Relayed
    | GateFed
    | Leaked
    | Warned
    | ChangesObserved
    | PathUsed
    | Checkpoint
    | Notice
    | Progressed
    | Restart
    | SecretsSet
    | Halted
    | ChangeHidden
    | Problem
    | Rejected
    | FileSkipped
    | Debugging
    | Ended
    | Stale
    | Imported
    | Explanation
    | Configured
    | Importing
    | Found
    | SessionConfigured
    | SuiteCollected
    | CollectionOver
    | CoverageLeft
    | Listening
    | Concluding
)
