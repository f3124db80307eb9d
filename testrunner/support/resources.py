"""How many cores and how much memory this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = container_quota(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return max(1, math.ceil(min(allowed or 1, quota)))


def container_quota(membership: Path, mount: Path) -> float:
    """The tightest limit, in cores, of this process's control group and those above it."""
    limits = [math.inf]
    for directory in _groups("cpu", _read(membership), mount):
        version_1 = _read(directory / "cpu.cfs_quota_us"), _read(directory / "cpu.cfs_period_us")
        words = (_read(directory / "cpu.max") or " ".join(version_1)).split()
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            limits.append(int(words[0]) / int(words[1]))
    return min(limits)


def container_memory(membership: Path, mount: Path) -> float:
    """Return the bytes left under the tightest limit. Reclaimable cached files count as free."""
    left = [math.inf]
    for directory in _groups("memory", _read(membership), mount):
        limit = _read(directory / "memory.max") or _read(directory / "memory.limit_in_bytes")
        if limit.strip().isdigit():
            used = _read(directory / "memory.current") or _read(directory / "memory.usage_in_bytes")
            counts = dict(line.split() for line in _read(directory / "memory.stat").splitlines())
            cached = counts.get("total_inactive_file", counts.get("inactive_file", 0))
            left.append(int(limit) - int(used or 0) + int(cached))
    return min(left)


def free_memory() -> int:
    contained = container_memory(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return int(max(0, min(psutil.virtual_memory().available, contained)))


def memory_kills() -> int:
    """How many processes the kernel has ended for want of memory."""
    lines = _read(Path("/proc/vmstat")).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("oom_kill "))


def _groups(controller: str, membership: str, mount: Path) -> Iterator[Path]:
    for line in membership.splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # Inside a container the top of the mount is often the container's own group.
            relative = Path(group.lstrip("/"))
            yield from (mount / controllers / path for path in (relative, *relative.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
