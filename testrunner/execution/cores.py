"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = container_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return max(1, math.ceil(min(allowed or 1, quota)))


def container_quota(membership: Path, mount: Path) -> float:
    """The tightest limit, in cores, of this process's control group and those above it."""
    limits = [math.inf]
    for directory in _cpu_groups(_read(membership), mount):
        version_1 = _read(directory / "cpu.cfs_quota_us"), _read(directory / "cpu.cfs_period_us")
        words = (_read(directory / "cpu.max") or " ".join(version_1)).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def _cpu_groups(membership: str, mount: Path) -> Iterator[Path]:
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # Inside a container the top of the mount is often the container's own group.
            relative = Path(group.lstrip("/"))
            yield from (mount / controllers / path for path in (relative, *relative.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
