"""What failed last time in this checkout, for `--lf`."""

from dataclasses import dataclass, field
from pathlib import Path

from testrunner import events
from testrunner.model import Outcome
from testrunner.support.cache import Cache


@dataclass(frozen=True)
class _Memory:
    schema: int = 1
    failed: dict[str, tuple[str, ...]] = field(default_factory=dict)


class LastRun:
    def __init__(self, state: Path) -> None:
        self._cache = Cache(state / "last-run.json", _Memory)
        self.before = self._cache.load().failed  # By file. With no ids, the file had an error.
        self._failed = {file: dict.fromkeys(ids) for file, ids in self.before.items()}
        self._broken = {file for file, ids in self.before.items() if not ids}
        self._seen: set[str] = set()

    def forget(self) -> None:
        self._cache.remove()
        self.before = {}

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
                failed = {file: tuple(ids) for file, ids in self._failed.items() if ids}
                self._cache.save(_Memory(failed={**failed, **dict.fromkeys(self._broken, ())}))
