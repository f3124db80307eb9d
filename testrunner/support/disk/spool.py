"""Text that waits on disk for the end of the run, so that memory does not grow with the suite."""

import json
import tempfile
from collections.abc import Iterator

# A test's unit and id. Later events about the test find its text by this key.
Key = tuple[int, str]


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("w+", encoding="ascii", newline="\n")  # noqa: SIM115

    def add(self, text: str, key: Key = (0, "")) -> None:
        self._file.write(json.dumps([*key, text]) + "\n")

    def drain(self) -> Iterator[tuple[Key, str]]:
        with self._file:
            self._file.seek(0)
            for unit, test_id, text in map(json.loads, self._file):
                yield (unit, test_id), text
