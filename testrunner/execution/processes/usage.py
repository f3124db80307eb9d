"""Measures the memory and CPU time of a worker and the processes under it."""

from contextlib import suppress
from dataclasses import dataclass

import psutil

from testrunner.support.log_text import size_of

_IDLE_SHARE = 0.02


@dataclass
class Usage:
    memory: int = 0
    peak: int = 0
    cpu_share: float = 0.0  # The share of one core that it has used lately.
    is_runnable: bool = False
    active_at: float = 0.0  # When it last printed or computed.
    cpu_seconds: float = 0.0
    _measured_at = 0.0
    _printed = 0

    def measure(self, pid: int, outputs: tuple[str, ...], now: float) -> None:
        tree = []
        memory = 0
        seconds = 0.0
        with suppress(psutil.Error):
            top = psutil.Process(pid)
            tree = [top, *top.children(recursive=True)]
            self.is_runnable = top.status() == psutil.STATUS_RUNNING
        for process in tree:
            with suppress(psutil.Error), process.oneshot():
                memory += process.memory_info().rss
                seconds += sum(process.cpu_times()[:4])
        printed = sum(map(size_of, outputs))
        share = (seconds - self.cpu_seconds) / (now - self._measured_at)
        if share > _IDLE_SHARE or printed != self._printed or not self.active_at:
            self.active_at = now
        self.cpu_share = (self.cpu_share + max(share, 0.0)) / 2
        self.memory = memory
        self.peak = max(self.peak, memory)
        self.cpu_seconds = seconds
        self._measured_at = now
        self._printed = printed
