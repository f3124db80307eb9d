"""Has the kernel end a cold worker's process group if the controller is killed."""

import os
import signal
import sys
from contextlib import suppress

if sys.platform == "linux":
    import fcntl


class Tether:
    """A pipe that sends KILL when either end closes, as both do when this process dies.

    A fork server does the same for its workers, when the controller hangs up.
    """

    def __init__(self, group: int | None) -> None:
        self._ends: tuple[int, ...] = ()
        if sys.platform == "linux" and group:
            self._ends = os.pipe()
            with suppress(OSError):
                for end in self._ends:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        if sys.platform == "linux":
            for end in self._ends:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in self._ends:
            os.close(end)
