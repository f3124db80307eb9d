"""Where Windows and macOS differ from Linux."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

CAN_FORK = sys.platform == "linux" and hasattr(os, "fork")  # Forking is not safe elsewhere.
SIGKILL = 9

fcntl: Any = None
with suppress(ImportError):
    import fcntl  # noqa: F401


def for_the_shell(words: Iterable[str]) -> str:
    """A command that the user can paste. Windows' shells do not take single quotes."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
