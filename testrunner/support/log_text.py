"""Reads a bounded part of what a worker printed, which may be gigabytes, and not text."""

from collections.abc import Iterable
from io import FileIO
from os import stat
from os.path import basename

_LIMIT = 50_000


def size_of(path: str) -> int:
    try:
        return stat(path).st_size
    except OSError:
        return 0


def tail(path: str, start: int = 0, limit: int = _LIMIT) -> str:
    skipped = max(0, size_of(path) - start - limit)
    try:
        # A test may have patched `open`, so this uses `FileIO`.
        with FileIO(path) as file:
            file.seek(start + skipped)
            text = file.read(limit).decode(errors="replace").strip()
    except OSError:
        return ""
    return f"[{skipped} bytes left out]\n{text}" if skipped else text


def worker_output(captures: Iterable[str], log: str, start: int) -> str:
    """What pytest had captured when a process died, and its log from `start` on."""
    parts = [(f"Captured {basename(path)}", tail(path)) for path in captures]
    parts.append(("Worker output", tail(log, start)))
    return "\n\n".join(f"--- {title} ---\n{text}" for title, text in parts if text)
