"""`events.jsonl`: every event as it happens."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from testrunner import events
from testrunner.codec import MISMATCHES, from_data, members, to_line
from testrunner.errors import UsageError

LINE_LIMIT = 64 * 1024 * 1024


class EventLog:
    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb")  # noqa: SIM115

    def __call__(self, event: events.Event) -> None:
        self._file.write(to_line(event, schema=events.SCHEMA, time=round(time.time(), 3)))
        self._file.flush()
        if isinstance(event, events.RunFinished):
            self._file.close()


def read_events(path: Path) -> Iterator[events.Event]:
    """A last line that was cut short is left out, as a run that was killed may end with one."""
    try:
        with open(path, "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(LINE_LIMIT), b""), 1):
                if len(line) == LINE_LIMIT:
                    raise UsageError(f"{path}:{number}: longer than the limit of 64 MiB a line")
                try:
                    event = _event(line, f"{path}:{number}") if line.strip() else None
                except MISMATCHES as error:
                    if number > 1 and not line.endswith(b"\n"):
                        return
                    raise UsageError(f"{path}:{number}: this is no event: {error}") from None
                if event:
                    yield event
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def _event(line: bytes, place: str) -> events.Event | None:
    data = json.loads(line)
    if data["schema"] != events.SCHEMA:
        raise UsageError(
            f"{place}: schema {data['schema']!r}, but this runner reads {events.SCHEMA}"
        )
    kind = members(events.Event).get(data["type"])
    return kind and from_data(kind, data)
