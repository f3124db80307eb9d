"""Has the kernel end a cold worker's process group if the controller is killed."""

import os
from contextlib import suppress

from testrunner.support.system import SIGKILL, fcntl


class KillPipe:
    """A pipe that sends KILL when either end closes, as both do when this process dies.

    A fork server does the same for its workers, when the controller hangs up.
    """

    def __init__(self, group: int | None) -> None:
        self._ends: tuple[int, ...] = ()
        if group and hasattr(fcntl, "F_SETSIG"):
            self._ends = os.pipe()
            with suppress(OSError):
                for end in self._ends:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -group)
                    fcntl.fcntl(end, fcntl.F_SETSIG, SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def release(self) -> None:
        """Both ends are disarmed before either closes."""
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETFL, 0)
        for end in self._ends:
            os.close(end)
