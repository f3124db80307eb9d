"""Writing files and directories."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from testrunner.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """So that a reader sees all of the file or none."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(partial, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_output(path: str | Path, text: str) -> None:
    """A file that the user has asked for. It may be a device, so it is written in place."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def make_ignored_directory(path: Path) -> None:
    path.mkdir(exist_ok=True)
    if not (ignore := path / ".gitignore").exists():
        ignore.write_text("*\n")


def write_json(path: str, document: object, what: str = "") -> None:
    try:
        with replacing(Path(path)) as file:
            file.write(json.dumps(document, indent=1) + "\n")
    except OSError as error:
        raise UsageError(f"cannot write {what}{path}: {error.strerror}") from None
