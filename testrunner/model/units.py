"""What is to run: a file or a part of one, and how its worker is started."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, IntEnum
from hashlib import sha256
from pathlib import PurePath

from testrunner.ids import TestId, class_of
from testrunner.metadata import Isolation
from testrunner.support.records import frozen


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


@frozen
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


@frozen
class Step:
    """A command that has to succeed before a unit's tests can be imported."""

    directory: str
    command: tuple[str, ...]
    removes: str = ""  # A directory to delete first.
    is_optional: bool = False  # Its program exists only in some builds.


@frozen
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


@frozen
class Launch:
    """What is special about starting a unit. It is worked out on each machine, and never stored."""

    variant: str = ""  # The file runs once for each, and its tests' ids end with `[variant]`.
    path: str = ""  # What pytest is given, for an entry that is not a file of that name.
    other_root_path: str = ""  # The path of a file that lies in another root.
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


@frozen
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
