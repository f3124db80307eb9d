"""Reads a bounded part of what a worker printed, which may be gigabytes, and not text."""

from io import FileIO
from os import stat

_LIMIT = 50_000


def size_of(path: str) -> int:
    try:
        return stat(path).st_size
    except OSError:
        return 0


def tail(path: str, start: int = 0) -> str:
    skipped = max(0, size_of(path) - start - _LIMIT)
    try:
        # Not `open`, which a test may have patched.
        with FileIO(path) as file:
            file.seek(start + skipped)
            text = file.read(_LIMIT).decode(errors="replace").strip()
    except OSError:
        return ""
    return f"[{skipped} bytes left out]\n{text}" if skipped else text
