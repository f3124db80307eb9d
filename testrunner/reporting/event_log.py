"""`events.jsonl`: every event as it happens."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from testrunner import events
from testrunner.errors import UsageError, blaming
from testrunner.support.codec import MISMATCHES, from_data, to_line

LINE_LIMIT = 64 * 1024 * 1024
_MOST_KEPT = 2**20  # Characters or entries, of each part of an event that is too long.
_LISTS = (events.UnitCollected, events.UnitLeft, events.UnitGave)
_KINDS = {kind.__name__: kind for kind in events.Event.__subclasses__()}


class EventLog:
    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb")  # noqa: SIM115

    def __call__(self, event: events.Event) -> None:
        self._file.writelines(lines_of(event))
        self._file.flush()
        if isinstance(event, events.RunFinished):
            self._file.close()


def lines_of(event: events.Event) -> Iterator[bytes]:
    """Yield the event as lines within the limit. Lists of tests are divided; all else is cut."""
    line = to_line(event, schema=events.SCHEMA, time=round(time.time(), 3))
    is_list = isinstance(event, _LISTS) and len(event.tests) > 1
    if len(line) >= LINE_LIMIT and is_list:
        yield from _halves(event)
        return
    most = _MOST_KEPT
    while len(line) >= LINE_LIMIT:
        line = f"{json.dumps(_cut(json.loads(line), most))}\n".encode()
        most //= 4
    yield line


def _halves(event: Any) -> Iterator[bytes]:
    middle = len(event.tests) // 2
    for tests in (event.tests[:middle], event.tests[middle:]):
        yield from lines_of(replace(event, tests=tests))


def _cut(data: Any, most: int) -> Any:
    if isinstance(data, dict):
        return {key: _cut(value, most) for key, value in data.items()}
    if isinstance(data, list):
        return [_cut(value, most) for value in data[:most]]
    if isinstance(data, str) and len(data) > most:
        return f"{data[:most]}[{len(data) - most} characters left out]"
    return data


def read_events(path: Path) -> Iterator[events.Event]:
    """A last line that was cut short is left out, as a run that was killed may end with one."""
    with blaming(str(path), OSError), open(path, "rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_LIMIT), b""), 1):
            if len(line) == LINE_LIMIT:
                raise UsageError(f"{path}:{number}: longer than the limit of 64 MiB a line")
            try:
                event = event_of(line, f"{path}:{number}") if line.strip() else None
            except MISMATCHES as error:
                if number > 1 and not line.endswith(b"\n"):
                    return
                raise UsageError(f"{path}:{number}: this is no event: {error}") from None
            if event:
                yield event


def event_of(line: bytes, place: str) -> events.Event | None:
    data = json.loads(line)
    if data["schema"] != events.SCHEMA:
        raise UsageError(
            f"{place}: schema {data['schema']!r}, but this runner reads {events.SCHEMA}"
        )
    kind = _KINDS.get(data["type"])
    if kind is None:
        return None
    return from_data(kind, _with_later_fields(data))


def _with_later_fields(data: Any) -> Any:
    """Fill in the fields that reports of earlier releases have only as words in other fields."""
    if data.get("file") == events.MERGE and data.get("error"):
        data.setdefault("is_shards_failure", data["error"].endswith(") failed"))
    if recipe := data.get("recipe"):
        facts = recipe.get("machine", {})
        recipe.setdefault("device_name", facts.get("device", "").partition(" x ")[2])
        recipe.setdefault("platform", facts.get("system", "").partition(" ")[0])
    result = data.get("result", {})
    is_old_crash = result.get("outcome") == "crashed" and "ending" not in result
    if is_old_crash and (lost := re.match(r"its (?:worker|process) (.*)", result["message"])):
        result["fingerprint"] = f"crash: {lost[1]}"
    return data
