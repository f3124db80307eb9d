"""What failed last time in this checkout, for `--lf`. It is a cache, so damage just empties it."""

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
class _Memory:
    schema: int = SCHEMA
    failed: dict[str, tuple[str, ...]] = field(default_factory=dict)


def last_failures(state: Path) -> dict[str, tuple[str, ...]]:
    """By file. With no ids, the file itself had an error."""
    with suppress(OSError, *MISMATCHES):
        memory = from_json(_Memory, (state / _NAME).read_bytes())
        if memory.schema == SCHEMA:
            return memory.failed
    return {}


class LastRun:
    def __init__(self, state: Path) -> None:
        self._state = state
        before = last_failures(state)
        self._failed = {file: dict.fromkeys(ids) for file, ids in before.items()}
        self._broken = {file for file, ids in before.items() if not ids}
        self._seen: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(_, file, result) if result.outcome.is_failure:
                self._failed.setdefault(file, {})[result.id] = None
            case events.TestFinished(_, file, result) if result.outcome is not Outcome.NOT_RUN:
                self._failed.get(file, {}).pop(result.id, None)
            # By itself it would fail for good, and under pytest it has not failed at all.
            case events.TestJudged(id=test_id, is_excused=True) if event.diagnosis.is_own_doing:
                self._failed.get(test_id.partition("::")[0], {}).pop(test_id, None)
            case events.UnitFinished(_, file):
                if event.error:
                    self._broken.add(file)
                elif event.complete and file not in self._seen:
                    self._broken.discard(file)
                self._seen.add(file)
            case events.RunFinished():
                with suppress(OSError):
                    self._save()

    def _save(self) -> None:
        failed = {file: tuple(ids) for file, ids in self._failed.items() if ids}
        failed.update(dict.fromkeys(self._broken, ()))
        create_state_directory(self._state)
        with replacing(self._state / _NAME) as file:
            file.write(to_json(_Memory(SCHEMA, failed)))
