"""The lines that PyTorch's log classifier reads, and the logs that its workflows collect."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from testrunner import events
from testrunner.model.results import Outcome, Result
from testrunner.support.log_text import tail
from testrunner.support.notices import say

Label = Callable[[events.UnitStarted], str]  # It names a unit, as in `test_nn 1/2`.

_RECOVERED = "The following tests failed and then succeeded when run in a new process"


@dataclass
class _Piece:
    failures: dict[str, Result] = field(default_factory=dict)
    excused: list[str] = field(default_factory=list)
    errors: list[events.UnitFinished] = field(default_factory=list)


class ClassifierLines:
    def __init__(self, label: Label) -> None:
        self._label = label
        self._has_verdicts = False
        self._labels: dict[int, str] = {}
        self._pieces: dict[str, _Piece] = {}

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit):
                self._labels[unit] = self._label(event)
            case events.TestFinished(unit, _, result) if result.outcome.is_failure:
                self._piece(unit).failures[result.id] = result
                if not self._has_verdicts:
                    _announce(result)
            case events.RunStarted():
                self._has_verdicts = event.has_verdicts
            case events.TestJudged(unit, test_id, is_excused=True):
                if self._piece(unit).failures.pop(test_id, None):
                    self._piece(unit).excused.append(test_id)
            case events.UnitFinished(unit, error=str()) if unit in self._labels:
                self._piece(unit).errors.append(event)
            case events.RunFinished():
                for label, piece in self._pieces.items():
                    if self._has_verdicts:
                        for result in piece.failures.values():
                            _announce(result)
                    _conclude(label, piece)

    def _piece(self, unit: int) -> _Piece:
        return self._pieces.setdefault(self._labels[unit], _Piece())


def _announce(result: Result) -> None:
    say(f"FAILED [{result.duration:.4f}s] {result.id} - {result.message}")


def _conclude(label: str, piece: _Piece) -> None:
    if piece.excused:
        say(f"{_RECOVERED}{piece.excused}")
    for test_id, result in piece.failures.items():
        if result.outcome is Outcome.TIMEOUT:
            say(f"TIMED OUT: {test_id}")
        say(f"FAILED CONSISTENTLY: {test_id}")
    if piece.failures:
        say(f"The following tests failed consistently: {list(piece.failures)}")
    endings = [x.ending for x in piece.failures.values() if x.ending]
    endings += [x.ending for x in piece.errors if x.ending]
    if limit := next((ending.timeout for ending in endings if ending.timeout), None):
        say(f"Command took >{int(limit // 60)}min, returning 124 ({label})")
    if piece.failures or piece.errors:
        signal = next((ending.signal for ending in endings if ending.signal), None)
        say(f"{label} failed!" + (f" Received signal: {signal}" if signal else ""))


class WorkerLogs:
    """Keeps each worker's log in `directory`. With no directory, it prints each log instead."""

    def __init__(self, label: Label, directory: Path | None) -> None:
        self._label = label
        self._directory = directory
        self._running: dict[int, tuple[str, str, Path | None]] = {}
        self._failed: set[int] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.UnitStarted(unit, log=log):
                label = self._label(event)
                say(f"Running {label} ... [{datetime.now()}]")
                # The workflow prints what it finds under this name after a job was killed.
                if link := self._path(label, "toprint.log"):
                    with suppress(OSError):
                        os.link(log, link)
                self._running[unit] = (label, log, link)
            case events.TestFinished(unit, _, result) if result.outcome.is_failure:
                self._failed.add(unit)
            case events.UnitFinished(unit) if unit in self._running:
                self._finish(*self._running.pop(unit), bool(event.error) or unit in self._failed)

    def _path(self, label: str, ending: str) -> Path | None:
        if self._directory is None:
            return None
        stem = label.replace("/", ".").replace(" ", "_")
        return self._directory / f"{stem}_{os.urandom(8).hex()}_{ending}"

    def _finish(self, label: str, log: str, link: Path | None, has_failed: bool) -> None:
        copy = self._path(label, ".log")
        if copy and link:
            with suppress(OSError):
                if link.exists():
                    link.replace(copy)
                else:
                    shutil.copyfile(log, copy)
        if copy and not has_failed:
            say(f"{label} was successful, full logs can be found in artifacts with path {copy}")
            return
        title = f"PRINTING LOG FILE of {label} ({copy or log})"
        say(f"\n{title}\n{tail(log)}\nFINISHED {title}\n")
