"""Reads the files that users hand over, and writes those that they ask for."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from testrunner.errors import UsageError, blaming

SIZE_LIMIT = 64 * 2**20


def read_limited(path: str, what: str, limit: int = SIZE_LIMIT) -> bytes:
    with blaming(path, OSError), open(path, "rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise UsageError(f"{path}: larger than the limit of {limit // 2**20} MiB for {what}")
    return content


def read_object(path: str, what: str, is_edited: bool = False) -> dict[str, Any]:
    """Read a JSON object. If it `is_edited`, refuse a repeated key, which would lose a value."""
    try:
        data = json.loads(
            read_limited(path, what), object_pairs_hook=_unique if is_edited else None
        )
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}:{error.colno}"
        raise UsageError(f"{place}: {what} must be valid JSON: {error.msg}") from None
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path}: not UTF-8 text at byte {error.start}; save it as UTF-8"
        ) from None
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path}: cannot be read as {what}: {error}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path}: {what} must be a JSON object, not {type(data).__name__}")
    return data


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


@contextmanager
def replacement(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which then replaces `path` atomically.

    A file that is there keeps its mode and its owner, and a link to it stays a link.
    """
    if path.exists() and not path.is_file():
        yield path  # A device cannot be replaced.
        return
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        before = path.stat() if path.exists() else None
        if before:
            partial.touch(0o600)  # What it is going to hold may be private.
        yield partial
        if before:
            with suppress(PermissionError, AttributeError):  # Windows has no owners to keep.
                os.chown(partial, before.st_uid, before.st_gid)
            partial.chmod(stat.S_IMODE(before.st_mode))
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Open a text file that replaces `path` atomically, and keeps its line endings."""
    newline = line_ending(path)
    with (
        replacement(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace", newline=newline) as file,
    ):
        yield file


def line_ending(path: Path) -> str:
    if not path.is_file():
        return "\n"
    with open(path, "rb") as file:
        return "\r\n" if file.readline(2**16).endswith(b"\r\n") else "\n"


def write_output(path: str | Path, text: str) -> None:
    """Write a file that the user has asked for. It may be a device, so it is written in place."""
    with blaming(f"cannot write {path}", OSError):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)


def make_ignored_directory(path: Path) -> None:
    path.mkdir(exist_ok=True)
    ignore = path / ".gitignore"
    if not (ignore.exists() and ignore.stat().st_size):  # A full disk leaves it empty.
        ignore.write_text("*\n")


def write_json(path: str, document: object, what: str = "") -> None:
    with blaming(f"cannot write {what}{path}", OSError), replacing(Path(path)) as file:
        file.write(json.dumps(document, indent=1) + "\n")
