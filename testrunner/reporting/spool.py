"""Text that waits on disk for the end of the run, so that memory does not grow with the suite."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(  # noqa: SIM115
            "w+", encoding="utf-8", errors="backslashreplace", newline="\n"
        )

    def write(self, text: str) -> None:
        self._file.write(text)

    def drain_into(self, output: TextIO) -> None:
        with self._file:
            self._file.seek(0)
            shutil.copyfileobj(self._file, output)

    def drain_lines(self) -> Iterator[str]:
        with self._file:
            self._file.seek(0)
            yield from self._file


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a file so that a reader sees all of it or none."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(partial, "w", encoding="utf-8", newline="\n") as file:
            yield file
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
