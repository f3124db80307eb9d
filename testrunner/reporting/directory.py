"""A run's report directory, and what writes its files."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError, blaming
from testrunner.reporting.event_log import EventLog
from testrunner.reporting.junit import JUnitFile
from testrunner.reporting.results import ResultsFile
from testrunner.support.files import make_ignored_directory
from testrunner.support.system import fcntl

PLAN = "plan.json"
EVENTS = "events.jsonl"
RESULTS = "results.json"
JUNIT = "junit.xml"
USES = "uses.json"
LOGS = "logs"
COVERAGE = "coverage"
# Not hidden, as coverage.py would have it: CI systems leave such files out of their artifacts.
COVERAGE_DATA = "data"

_RUNS_KEPT = 10


@contextmanager
def claimed(requested: str | None, state: Path) -> Iterator[Path]:
    """The report directory, cleared of an earlier run's reports and closed to other runs."""
    directory = Path(os.path.abspath(requested)) if requested else _fresh(state)
    with ExitStack() as cleanup:
        with blaming(f"cannot write reports to {directory}", OSError):
            (directory / LOGS).mkdir(parents=True, exist_ok=True)
            _lock(directory, cleanup)
            _clear(directory)
        yield directory


def _lock(directory: Path, cleanup: ExitStack) -> None:
    """On the directory itself, since a lock file would end up among the artifacts."""
    if fcntl:
        descriptor = os.open(directory, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"another run is writing to {directory}; choose another --report-dir"
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.


def _clear(directory: Path) -> None:
    logs = [p for p in (directory / LOGS).iterdir() if re.fullmatch(r"\d{4,}-.*\.log", p.name)]
    for stale in (*(directory / name for name in (PLAN, RESULTS, JUNIT, USES)), *logs):
        stale.unlink(missing_ok=True)
    if (directory / COVERAGE / COVERAGE_DATA).exists():
        shutil.rmtree(directory / COVERAGE)
    (directory / EVENTS).write_bytes(b"")


def _fresh(state: Path) -> Path:
    prefix = time.strftime("%Y%m%d-%H%M%S-")
    try:
        make_ignored_directory(state)
        (state / "reports").mkdir(exist_ok=True)
        # One without results may belong to a runner that is still going.
        finished = sorted(path.parent for path in (state / "reports").glob(f"*/{RESULTS}"))
        for old in finished[: 1 - _RUNS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=state / "reports"))
    except OSError:
        return Path(tempfile.mkdtemp(prefix=f"testrunner-{prefix}"))


def writers(report_dir: Path, junit_copy: str | None) -> list[events.Consumer]:
    copy = None
    if junit_copy:
        copy = Path(os.path.abspath(os.path.expanduser(junit_copy)))
        with blaming(f"cannot write the JUnit report {junit_copy}", OSError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(b"")
    return [
        EventLog(report_dir / EVENTS),
        ResultsFile(report_dir / RESULTS),
        JUnitFile(report_dir / JUNIT, copy),
    ]
