"""Text that waits on disk for the end of the run, so that memory does not grow with the suite."""

import shutil
import tempfile
from collections.abc import Iterator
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
