"""What this checkout remembers between runs: each file's duration, and what failed.

It orders work inside a shard and serves `--lf`. It is only a cache, so damage just empties it.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from testrunner import events
from testrunner.codec import MISMATCHES, from_json, to_json
from testrunner.files import replacing
from testrunner.model import Outcome
from testrunner.reporting.directory import create_state_directory

SCHEMA = 1
_NAME = "last-run.json"


@dataclass(frozen=True)
class Memory:
    schema: int = SCHEMA
    seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # By job, then by file.
    failed: dict[str, tuple[str, ...]] = field(default_factory=dict)  # No ids: the file itself.


def recall(state: Path) -> Memory:
    with suppress(OSError, *MISMATCHES):
        memory = from_json(Memory, (state / _NAME).read_bytes())
        if memory.schema == SCHEMA:
            return memory
    return Memory()


class LastRun:
    def __init__(self, state: Path, memory: Memory, whole_files: bool) -> None:
        """`whole_files` says that no id or option narrowed the files."""
        self._state = state
        self._whole_files = whole_files
        self._failed = {file: dict.fromkeys(ids) for file, ids in memory.failed.items()}
        self._broken = {file for file, ids in memory.failed.items() if not ids}
        self._seconds: dict[str, float] = {}
        self._cut_short: set[str] = set()
        self._job = ""

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted(job):
                self._job = str(job)
            case events.TestFinished(_, file, result) if result.outcome.is_failure:
                self._failed.setdefault(file, {})[result.id] = None
            case events.TestFinished(_, file, result) if result.outcome is not Outcome.NOT_RUN:
                self._failed.get(file, {}).pop(result.id, None)
            case events.UnitFinished(_, file, seconds):
                if event.error:
                    self._broken.add(file)
                elif event.complete and file not in self._seconds:
                    self._broken.discard(file)
                self._seconds[file] = self._seconds.get(file, 0.0) + seconds
                if event.error or not event.complete:
                    self._cut_short.add(file)
            case events.RunFinished():
                with suppress(OSError):
                    self._save()

    def _save(self) -> None:
        # Read again, since another runner may have finished meanwhile.
        seconds = recall(self._state).seconds
        if self._whole_files:
            whole = {f: s for f, s in self._seconds.items() if f not in self._cut_short}
            seconds.setdefault(self._job, {}).update(whole)
        failed = {file: tuple(ids) for file, ids in self._failed.items() if ids}
        failed.update(dict.fromkeys(self._broken, ()))
        create_state_directory(self._state)
        with replacing(self._state / _NAME) as file:
            file.write(to_json(Memory(SCHEMA, seconds, failed)))
