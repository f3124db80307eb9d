"""What this system's Python has of POSIX. Windows has none of it."""

import os
import sys
from contextlib import suppress
from typing import Any

CAN_FORK = sys.platform == "linux" and hasattr(os, "fork")  # Elsewhere it is not safe.
SIGKILL = 9

fcntl: Any = None
with suppress(ImportError):
    import fcntl  # noqa: F401
