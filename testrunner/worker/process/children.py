"""Tells whether this process has started a program, from what the kernel counts anyway.

The work of each child that has been waited for is added to its parent's account. What the runner's
own forks have added is known, so any remainder is a program's.
"""

import os
import sys
from os import getpid
from typing import Any

if sys.platform != "win32":
    from resource import RUSAGE_CHILDREN, getrusage

_wait4: Any = getattr(os, "wait4", None)  # Tests patch `os`, and Windows has none.
# The work that is not a program's. It is kept by process id, since a fork's count starts at zero.
_accounted_for: dict[int, int] = {}


def wait_for_own_fork(pid: int, options: int = 0) -> int | None:
    """Return the fork's exit code, or None if it is still running."""
    ended, status, usage = _wait4(pid, options)
    if not ended:
        return None
    _accounted_for[getpid()] = _accounted_for.get(getpid(), 0) + _work(usage)
    return os.waitstatus_to_exitcode(status)


def forget_programs() -> None:
    """Stop counting the programs that have ended so far."""
    if sys.platform != "win32":
        _accounted_for[getpid()] = _work(getrusage(RUSAGE_CHILDREN))


def has_ended_programs() -> bool:
    if sys.platform == "win32":
        return False  # Windows does not count the work of children.
    return _work(getrusage(RUSAGE_CHILDREN)) > _accounted_for.get(getpid(), 0)


def work_of_ended() -> int:
    """Return a number that grows whenever a child is waited for."""
    return 0 if sys.platform == "win32" else _work(getrusage(RUSAGE_CHILDREN))


def _work(usage: Any) -> int:
    """Count page faults and context switches, since no process runs without them."""
    return int(usage.ru_minflt + usage.ru_nvcsw)


def may_have_running_programs() -> bool:
    if not hasattr(os, "waitid"):
        return True  # Windows cannot tell, nor can macOS before Python 3.13.
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
