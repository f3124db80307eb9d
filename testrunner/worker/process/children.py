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
# By process id, since a fork begins with an empty account.
_accounted_for: dict[int, int] = {}


def wait_for_own_fork(pid: int, options: int = 0) -> int | None:
    """Returns its exit code, or None if it is still running."""
    ended, status, usage = _wait4(pid, options)
    if not ended:
        return None
    _accounted_for[getpid()] = _accounted_for.get(getpid(), 0) + _work(usage)
    return os.waitstatus_to_exitcode(status)


def forget_programs() -> None:
    """Those that have ended so far no longer count."""
    if sys.platform != "win32":
        _accounted_for[getpid()] = _work(getrusage(RUSAGE_CHILDREN))


def has_ended_programs() -> bool:
    if sys.platform == "win32":
        return False  # It keeps no such account.
    return _work(getrusage(RUSAGE_CHILDREN)) > _accounted_for.get(getpid(), 0)


def work_of_ended() -> int:
    """It grows whenever a child is waited for."""
    return 0 if sys.platform == "win32" else _work(getrusage(RUSAGE_CHILDREN))


def _work(usage: Any) -> int:
    """No process runs without a page fault and a switch of context."""
    return int(usage.ru_minflt + usage.ru_nvcsw)


def may_have_running_programs() -> bool:
    if not hasattr(os, "waitid"):
        return True  # Windows cannot tell, nor can macOS before Python 3.13.
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
