"""What the system keeps for the process, outside Python."""

import _signal  # type: ignore[import-not-found]
import os
import signal
import sys
from typing import Any

from testrunner.registration import State, Undo

if sys.platform != "win32":
    import resource

    _LIMITS = {name: value for name, value in vars(resource).items() if name.startswith("RLIMIT_")}
    _LIMITS.pop("RLIMIT_OFILE", None)  # Another name for RLIMIT_NOFILE.

# With these, OpenMP pins the thread in its first parallel region.
_PINNING = ("OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY")


def _is_lowered(change: Any, circumstances: Any) -> bool:
    """Libraries raise a limit for themselves. No limit at all is a negative number."""
    pairs = zip(change.before, change.after, strict=True)
    return any(after >= 0 and (before < 0 or after < before) for before, after in pairs)


def _undo_limit(change: Any) -> Undo:
    limit = f"resource.{change.key}"
    return Undo(f"resource.setrlimit, {limit}, resource.getrlimit({limit})")


def _show_signals(_: object, numbers: set[int]) -> str:
    names = {each.value: each.name for each in signal.Signals}
    return ", ".join(names.get(number, str(number)) for number in sorted(numbers)) or "none"


# The readers of the last three fail where the system has no such thing, which switches them off.
STATES = (
    State(
        "resource limits",
        lambda module: {name: module.getrlimit(limit) for name, limit in _LIMITS.items()},
        lambda module, name, limits: module.setrlimit(_LIMITS[name], limits),
        module="resource",
        setters=("resource.setrlimit",),
        undo=_undo_limit,
        entry_name=lambda name: f"resource.getrlimit({name})",
        blames=_is_lowered,
        poisonous=True,  # A hard limit cannot be raised again.
    ),
    State(
        "signal.pthread_sigmask() (the blocked signals)",
        lambda _: _signal.pthread_sigmask(_signal.SIG_BLOCK, ()),
        lambda _, numbers: _signal.pthread_sigmask(_signal.SIG_SETMASK, numbers),
        setters=("signal.pthread_sigmask",),
        undo=Undo(
            "signal.pthread_sigmask, signal.SIG_SETMASK, "
            "signal.pthread_sigmask(signal.SIG_BLOCK, ())"
        ),
        show=_show_signals,
    ),
    State(
        "os.sched_getaffinity(0) (the usable cores)",
        lambda system: system.sched_getaffinity(0),
        lambda system, cores: system.sched_setaffinity(0, cores),
        module="posix",
        setters=("os.sched_setaffinity",),
        undo=Undo("os.sched_setaffinity, 0, os.sched_getaffinity(0)"),
        blames=lambda change, _: not any(map(os.environ.get, _PINNING)),
    ),
    State(
        "os.nice(0) (the priority)",
        lambda system: system.getpriority(system.PRIO_PROCESS, 0),
        advice="it cannot be raised again, so do that in a subprocess",
        module="posix",
        setters=("os.nice", "os.setpriority"),
    ),
)
