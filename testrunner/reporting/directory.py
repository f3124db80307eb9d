"""Where a run's reports and the runner's local state go."""

import os
import re
import shutil
import tempfile
import time
from pathlib import Path

from testrunner.errors import UsageError

PLAN = "plan.json"
EVENTS = "events.jsonl"
RESULTS = "results.json"
JUNIT = "junit.xml"
LOGS = "logs"
COVERAGE = "coverage"

_RUNS_KEPT = 10


def state_directory(home: Path) -> Path:
    return home / ".testrunner"


def create_state_directory(state: Path) -> None:
    state.mkdir(exist_ok=True)
    if not (ignore := state / ".gitignore").exists():
        ignore.write_text("*\n")


def prepare(requested: str | None, state: Path) -> Path:
    """Make the report directory, and clear it of an earlier run's reports."""
    directory = Path(os.path.abspath(requested)) if requested else _fresh(state)
    try:
        (directory / LOGS).mkdir(parents=True, exist_ok=True)
        logs = [p for p in (directory / LOGS).iterdir() if re.fullmatch(r"\d{4,}-.*\.log", p.name)]
        for stale in (*(directory / name for name in (PLAN, RESULTS, JUNIT)), *logs):
            stale.unlink(missing_ok=True)
        if (directory / COVERAGE / "data").exists():
            shutil.rmtree(directory / COVERAGE)
        (directory / EVENTS).write_bytes(b"")
    except OSError as error:
        raise UsageError(f"cannot write reports to {directory}: {error.strerror}") from None
    return directory


def _fresh(state: Path) -> Path:
    prefix = time.strftime("%Y%m%d-%H%M%S-")
    try:
        create_state_directory(state)
        (state / "reports").mkdir(exist_ok=True)
        # One without results may belong to a runner that is still going.
        finished = sorted(path.parent for path in (state / "reports").glob(f"*/{RESULTS}"))
        for old in finished[: 1 - _RUNS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
        return Path(tempfile.mkdtemp(prefix=prefix, dir=state / "reports"))
    except OSError:
        return Path(tempfile.mkdtemp(prefix=f"testrunner-{prefix}"))
