"""Watches the machine and the workers: who has room to start, and what a failure was due to."""

import math
import os
import re
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import psutil

from testrunner import events
from testrunner.execution.supervision import Worker
from testrunner.model.results import Outcome, Result
from testrunner.support.resources import free_memory, memory_kills
from testrunner.support.wording import size

_OUT_OF_MEMORY = "out of memory"
_SAMPLE_EVERY = 0.5
_EVENT_EVERY = 5.0
_LOW_MEMORY = 256 * 2**20
_LOW_DISK = 64 * 2**20
_MEMORY_ERROR = re.compile(r"MemoryError|[Cc]an(?:no|')t allocate memory|std::bad_alloc")
_DISK_ERROR = re.compile(r"No space left on device|Disk quota exceeded|SIGBUS")
_BUSY_PERCENT = 95
_STARVED_SHARE = 0.25


@dataclass
class Monitor:
    memory_limit: int | None = None
    peaks: Mapping[str, int] = field(default_factory=dict)  # Each file's memory in earlier runs.
    places: Sequence[str] = ()  # Directories whose disks matter.
    emit: events.Consumer = lambda sample: None
    _sampled_at = _announced_at = 0.0
    _cpu_percent = 0.0
    _kills: int = field(default_factory=memory_kills)

    def has_room(self, file: str, beside: Collection[Worker]) -> bool:
        """Whether the file fits in memory, if each running worker reaches its recorded peak."""
        to_come = sum(max(0, self.peaks.get(w.file, 0) - w.usage.memory) for w in beside)
        needed = self.peaks.get(file, 0) + to_come
        if not beside or not needed:
            return True
        allowed = (self.memory_limit or math.inf) - sum(worker.usage.memory for worker in beside)
        return needed <= min(free_memory(), allowed)

    def sample(self, workers: Collection[Worker], now: float) -> None:
        if now - self._sampled_at < _SAMPLE_EVERY:
            return
        self._sampled_at = now
        self._announced_at = self._announced_at or now
        self._cpu_percent = psutil.cpu_percent()
        for worker in workers:
            worker.measure(now)
        if self.memory_limit and sum(w.usage.memory for w in workers) > self.memory_limit:
            max(workers, key=lambda worker: worker.usage.memory).kill_for_memory()
        if now - self._announced_at >= _EVENT_EVERY:
            self._announced_at = now
            self.emit(events.Sampled(free_memory(), self._free_disk()[0], self._cpu_percent))

    def memory_death(self, worker: Worker) -> str:
        """Say how the worker was killed for its memory. Empty if it did not end in that way."""
        used = f"at {size(worker.usage.peak)}"
        if worker.is_over_memory:
            return f"{_OUT_OF_MEMORY}: killed {used}, as the workers passed memory_limit"
        if not worker.was_killed_by_others:
            return ""
        if memory_kills() > self._kills:
            return f"{_OUT_OF_MEMORY}: the system killed it {used}"
        return f"{_OUT_OF_MEMORY}, perhaps: something sent it SIGKILL {used}"

    def explained(self, failure: Result, worker: Worker) -> Result:
        """Add to the failure what was wrong with the machine, if anything."""
        lack = self.memory_death(worker) if failure.outcome is Outcome.CRASHED else ""
        if not lack and _MEMORY_ERROR.search(failure.detail):
            free = free_memory()
            if free < _LOW_MEMORY:
                lack = f"{_OUT_OF_MEMORY}: {size(free)} were free"
        machine = lack or self._other_cause(failure, worker)
        failure = replace(failure, machine=machine, is_out_of_memory=bool(lack))
        return replace(failure, is_killed_for_limit=bool(lack) and worker.is_over_memory)

    def _other_cause(self, result: Result, worker: Worker) -> str:
        if _DISK_ERROR.search(result.detail):
            free, place = self._free_disk()
            if free < _LOW_DISK:
                return f"a full disk: the least free space is now {size(free)}, in {place}"
        is_starved = worker.usage.is_runnable and worker.usage.cpu_share < _STARVED_SHARE
        if result.outcome is Outcome.TIMEOUT and is_starved and self._cpu_percent > _BUSY_PERCENT:
            return f"overload: it got {worker.usage.cpu_share:.0%} of a core"
        return ""

    def _free_disk(self) -> tuple[int, str]:
        found = []
        places = list(self.places)
        if os.path.isdir("/dev/shm"):
            places.append("/dev/shm")
        for place in places:
            with suppress(OSError):
                found.append((shutil.disk_usage(place).free, place))
        return min(found, default=(0, "an unknown place"))
