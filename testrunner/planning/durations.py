"""How long each file is expected to take, from pinned inputs only."""

import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

from testrunner.errors import UsageError
from testrunner.json_input import read_object

# With no durations at all, these only have to put files in a sensible order.
_SECONDS_PER_FILE = 0.2
_SECONDS_PER_TEST = 0.02
_SECONDS_IF_IT_STARTS_PROCESSES = 2.0
_STARTS_PROCESSES = ("subprocess", "multiprocessing", "sys.executable", "MultiProcess")


def read_test_times(path: str, environ: Mapping[str, str]) -> dict[str, float]:
    """Seconds by file name, from `{name: seconds}` or PyTorch's `{job: {config: {...}}}`."""
    table = read_object(path, "a durations file")
    place = path
    if any(isinstance(value, dict) for value in table.values()):
        job, config = _ci_job(table, environ, path)
        table, place = table[job][config], f"{path}: in {job!r}, {config!r}"
    for name, seconds in table.items():
        if type(seconds) not in (int, float) or not (0 <= seconds < math.inf):
            raise UsageError(f"{place}: the time of {name!r} must be seconds, not {seconds!r:.40}")
    return {
        name.replace("\\", "/").removesuffix(".py"): float(seconds)
        for name, seconds in table.items()
    }


def _ci_job(table: dict[str, Any], environ: Mapping[str, str], path: str) -> tuple[str, str]:
    job_name = re.split(r" / test(?:-osdc)? \(", environ.get("JOB_NAME", ""))[0]
    config = environ.get("TEST_CONFIG", "default")
    jobs = [*filter(None, (job_name, environ.get("BUILD_ENVIRONMENT"))), "default"]
    for key in (*((job, config) for job in jobs), ("default", "default")):
        configs = table.get(key[0])
        if isinstance(configs, dict) and isinstance(configs.get(key[1]), dict):
            return key
    raise UsageError(f"{path}: no times for job {jobs[0]!r} and config {config!r}, and no default")


def guess(source: str) -> float:
    """From what does not change with a checkout's line endings."""
    seconds = _SECONDS_PER_FILE + _SECONDS_PER_TEST * source.count("def test")
    if any(word in source for word in _STARTS_PROCESSES):
        seconds += _SECONDS_IF_IT_STARTS_PROCESSES
    return seconds


def estimates(known: Mapping[str, float | None], guesses: Mapping[str, float]) -> dict[str, float]:
    """A file without a time is taken to be a typical one of those that have."""
    times = [seconds for seconds in known.values() if seconds is not None]
    if not times:
        return dict(guesses)
    typical = statistics.median(times)
    return {file: typical if seconds is None else seconds for file, seconds in known.items()}
