"""Small files that later steps of PyTorch's CI read."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from testrunner import events
from testrunner.errors import UsageError
from testrunner.model.results import Outcome
from testrunner.protocol.with_script import Ranked
from testrunner.support.disk.files import read_object, replacing


def write_exclusions(reports: Path, kept: Sequence[Ranked], dropped: Sequence[Ranked]) -> None:
    parts = {"included": kept, "excluded": dropped}
    content = {name: [entry.document() for entry in entries] for name, entries in parts.items()}
    _write(reports / f"td_exclusions-{os.urandom(10).hex()}.json", content)


class FailuresForRanking:
    """Records the failures, which target determination puts first in a pull request's next run."""

    def __init__(self, cache: Path, name_of: Callable[[str], str]) -> None:
        self._cache = cache
        self._name_of = name_of
        self._files: dict[str, str] = {}  # Maps the id of what failed to its file.
        self._last_failed = cache / "v" / "cache" / "lastfailed"
        self._earlier = {}
        with suppress(UsageError):
            self._earlier = read_object(str(self._last_failed), "pytest's cache")

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.TestFinished(_, file, result) if result.outcome.is_failure:
                self._files[result.id] = file
            case events.TestFinished(result=result) if result.outcome is not Outcome.NOT_RUN:
                self._earlier.pop(result.id, None)
            case events.TestJudged(id=test_id, is_excused=True):
                self._files.pop(test_id, None)
            case events.UnitFinished(file=file, error=str()):
                self._files[file] = file
            case events.RunFinished():
                names = sorted(set(map(self._name_of, self._files.values())))
                with suppress(OSError):
                    _write(self._cache / "previous_failures_additional.json", names)
                    _write(self._last_failed, {**self._earlier, **dict.fromkeys(self._files, True)})


class SelectionCounts:
    """Writes a count for each worker, by which a job can tell that its filter selected nothing."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._counts: Counter[int] = Counter()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.UnitCollected):
            self._counts[event.unit] += len(event.tests)
        elif isinstance(event, events.UnitSelected):
            with open(self._path, "a") as file:
                file.write(f"{self._counts.pop(event.unit, 0)}\n")


def _write(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(json.dumps(content))
