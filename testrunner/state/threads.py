"""The threads that may matter to a test."""

import threading
from threading import Thread, active_count

_PLUGIN_MODULES = ("pytest_", "_pytest.", "xdist.", "execnet.")


def other_threads() -> list[Thread]:
    """All threads except the current one and those in which a pytest plugin waits."""
    if active_count() == 1:
        return []
    current = threading.current_thread()
    return [t for t in threading.enumerate() if t is not current and not _belongs_to_a_plugin(t)]


def _belongs_to_a_plugin(thread: Thread) -> bool:
    """pytest-rerunfailures, for one, listens for workers wherever pytest-xdist is installed."""
    target = vars(thread).get("_target") or thread
    return thread.daemon and str(getattr(target, "__module__", "")).startswith(_PLUGIN_MODULES)
