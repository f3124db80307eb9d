"""What the controller asks a PyTorch checkout's `run_test.py`, and what the script answers."""

import os
from dataclasses import field
from hashlib import sha256

from testrunner.support.records import frozen

SCRIPT = "run_test.py"
REPORT_SOURCE = "TEST_REPORT_SOURCE_OVERRIDE"

Names = tuple[str, ...]


@frozen
class Question:
    root: str
    cwd: str
    # Each option with its values. The script gets those that its parser has.
    options: tuple[tuple[str, ...], ...] = ()
    include: Names = ()  # Names, directories or patterns.
    exclude: Names = ()
    by_path: Names = ()  # These are to run even where a gate or a block list holds them back.
    allows_td: bool = True
    # Also ask for the script's lists, and how it starts the files that it has not selected.
    wants_values: bool = False


@frozen
class Pass:
    """One way in which the script starts a file. A distributed file has one for each backend."""

    variables: dict[str, str] = field(default_factory=dict)
    # pytest's arguments, less those whose work the runner does itself.
    arguments: tuple[str, ...] = ()
    keyword: str = ""
    launcher: tuple[str, ...] = ()
    isolates: bool = False  # Each test has a process of its own.
    shared_classes: Names = ()  # With `isolates`, each of these classes still shares one process.
    has_reruns: bool = True

    @property
    def backend(self) -> str:
        return self.variables.get("BACKEND", "")


@frozen
class Ranked:
    """A file, or some classes of it, as target determination ranks them."""

    test_file: str
    included: tuple[str, ...] = ()  # Classes.
    excluded: tuple[str, ...] = ()
    score: float = 0.0

    @property
    def keyword(self) -> str:
        classes = " or ".join(sorted(self.included or self.excluded))
        return f"not ({classes})" if self.excluded else classes

    def __str__(self) -> str:
        return ", ".join(part for part in (self.test_file, self.keyword) if part)

    def document(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value and name != "score"}


@frozen
class Answer:
    failure: str = ""  # If the script could not be asked, this says why.
    tests: Names = ()  # All the test files that the script knows.
    asked: Names = ()  # The `tests` that the question has included.
    selected: Names = ()
    shares: tuple[Ranked, ...] = ()  # What target determination leaves of `selected`.
    gated: Names = ()  # The files of `by_path` that it runs only with an option, such as `--mps`.
    remarks: tuple[str, ...] = ()  # What the script printed while it selected.
    taken: tuple[str, ...] = ()  # The names of the question's options that the script has.
    # The value of each boolean option, with the script's defaults.
    switches: dict[str, bool] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)  # The script sets these for every file.
    serial: Names = ()
    passes: dict[str, tuple[Pass, ...]] = field(default_factory=dict)
    # A handler is a function of the script that runs a file in a way of its own.
    with_handlers: Names = ()
    handled: Names = ()  # The files of `with_handlers` that only their handlers can run.
    urls: tuple[str, ...] = ()  # The script downloads the slow and the disabled list from these.
    habits: Names = ()  # The values of each `ScriptFeature` that this version of the script has.
    values: dict[str, Names] = field(default_factory=dict)  # The script's lists, by variable name.
    # The fingerprint of each path that the script has looked at, or None if it has also asked a
    # program or a server.
    inputs: dict[str, str] | None = None


def fingerprint(path: str) -> str:
    """A text that changes when the file does.

    A path that ends with a separator stands for the names in that directory.
    """
    try:
        if path.endswith(os.sep):
            names = sorted(name for name in os.listdir(path) if not is_output(name))
            return sha256(ascii(names).encode()).hexdigest()[:16]
        if os.path.isdir(path):
            return "directory"
        status = os.stat(path)
    except OSError:
        return "absent"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_output(name: str) -> bool:
    """Whether every run writes to a directory of this name. The script selects by none of them."""
    return name in ("__pycache__", ".pytest_cache", ".hypothesis", ".testrunner", "test-reports")
