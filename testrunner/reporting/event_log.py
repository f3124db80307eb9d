"""`events.jsonl`: every event as it happens."""

import time
from pathlib import Path

from testrunner import events
from testrunner.codec import to_line


class EventLog:
    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb")  # noqa: SIM115

    def __call__(self, event: events.Event) -> None:
        self._file.write(to_line(event, schema=events.SCHEMA, time=round(time.time(), 3)))
        self._file.flush()
        if isinstance(event, events.RunFinished):
            self._file.close()
