"""`--shard auto`: which shard this machine is, by its CI system's variables."""

from collections.abc import Mapping
from pathlib import Path

from testrunner.errors import UsageError, blaming
from testrunner.support.quantities import parse_whole

_SLURM, _BAZEL = "SLURM_ARRAY_TASK_ID", "TEST_SHARD_INDEX"
# Maps the variable of the index to the variable of the count, and to the first index.
# A system that runs inside another's job comes before that one.
_SYSTEMS = {
    _BAZEL: ("TEST_TOTAL_SHARDS", 0),
    _SLURM: ("SLURM_ARRAY_TASK_COUNT", 0),
    "JOB_COMPLETION_INDEX": ("", 0),  # Kubernetes does not tell a pod how many there are.
    "CI_NODE_INDEX": ("CI_NODE_TOTAL", 1),
    "BUILDKITE_PARALLEL_JOB": ("BUILDKITE_PARALLEL_JOB_COUNT", 0),
    "CIRCLE_NODE_INDEX": ("CIRCLE_NODE_TOTAL", 0),
}


def detect(environ: Mapping[str, str], stated_count: int | None) -> tuple[int, int]:
    def number(name: str, default: str = "") -> int:
        with blaming(f"--shard auto: {name}", ValueError):
            return parse_whole(environ.get(name) or default)

    if not (variable := next((name for name in _SYSTEMS if environ.get(name)), None)):
        raise UsageError(f"--shard auto: none of these is set: {', '.join(_SYSTEMS)}")
    count_variable, first = _SYSTEMS[variable]
    count = number(count_variable) if environ.get(count_variable) else stated_count
    if count is None:
        raise UsageError(f"--shard auto: {variable} comes with no count; give `--shard auto N`")
    if stated_count not in (None, count):
        raise UsageError(f"--shard auto {stated_count}: but {count_variable} is {count}")
    index = number(variable) - first
    if variable == _SLURM:
        step = number("SLURM_ARRAY_TASK_STEP", "1") or 1
        first = number("SLURM_ARRAY_TASK_MIN", "0")
        last = first + step * (count - 1)
        if number("SLURM_ARRAY_TASK_MAX", str(last)) != last:
            raise UsageError("--shard auto: the indexes of this job array are not evenly spaced")
        index = (index - first) // step
    if not 0 <= index < count:
        raise UsageError(f"--shard auto: {variable} is {environ[variable]}, with {count} shards")
    if variable == _BAZEL and (status := environ.get("TEST_SHARD_STATUS_FILE")):
        Path(status).touch()  # Without this file, Bazel assumes that every shard ran everything.
    return index + 1, count
