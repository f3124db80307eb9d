"""What the controller asks a PyTorch checkout's `run_test.py`, and what the script answers."""

import os
from dataclasses import dataclass, field
from hashlib import sha256

SCRIPT = "run_test.py"
REPORT_SOURCE = "TEST_REPORT_SOURCE_OVERRIDE"

Names = tuple[str, ...]


@dataclass(frozen=True)
class Question:
    root: str
    cwd: str
    # Each option with its values. The script gets those that its parser has.
    options: tuple[tuple[str, ...], ...] = ()
    include: Names = ()  # Names, directories or patterns.
    exclude: Names = ()
    by_path: Names = ()  # These are to run even where a gate or a block list holds them back.
    allows_td: bool = True
    wants_values: bool = False  # Its lists, and how it starts the files that it has not selected.


@dataclass(frozen=True)
class Pass:
    """One way in which the script starts a file. A distributed file has one for each backend."""

    variables: dict[str, str] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()  # For pytest, besides those whose work the runner does itself.
    keyword: str = ""
    launcher: tuple[str, ...] = ()
    isolates: bool = False  # Each test has a process of its own,
    shared_classes: Names = ()  # but those of each of these classes share one.
    has_reruns: bool = True

    @property
    def backend(self) -> str:
        return self.variables.get("BACKEND", "")


@dataclass(frozen=True)
class Share:
    """A file that the script would run, or the classes of it that target determination keeps."""

    name: str
    included: Names = ()
    excluded: Names = ()


@dataclass(frozen=True)
class Answer:
    failure: str = ""  # If the script could not be asked, this says why.
    tests: Names = ()  # All that it knows.
    asked: Names = ()  # Those of them that the question included.
    selected: Names = ()
    shares: tuple[Share, ...] = ()  # What target determination leaves of those.
    gated: Names = ()  # Those of `by_path` that it leaves out when it is given no option.
    remarks: tuple[str, ...] = ()  # What it printed while it selected.
    taken: tuple[str, ...] = ()  # The names of the options that it has.
    switches: dict[str, bool] = field(default_factory=dict)  # By option, with its defaults.
    variables: dict[str, str] = field(default_factory=dict)  # It sets these for every file.
    serial: Names = ()
    passes: dict[str, tuple[Pass, ...]] = field(default_factory=dict)
    with_handlers: Names = ()
    handled: Names = ()  # Those of them that only their handlers can run.
    urls: tuple[str, ...] = ()  # From which it downloads the slow and the disabled list.
    habits: Names = ()  # As `checkout_lists` spells them.
    values: dict[str, Names] = field(default_factory=dict)  # Its lists, by their variables' names.
    # By path, what it has looked at. None if it has also asked a program or a server.
    inputs: dict[str, str] | None = None


def fingerprint(path: str) -> str:
    """A path that ends with a separator stands for the names in that directory."""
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
    """Every run writes these, and the script selects by none of them."""
    return name in ("__pycache__", ".pytest_cache", ".hypothesis", ".testrunner", "test-reports")
