"""Tells the changes that tests have made from those of an editor, or of any other program.

The system does not say who has changed a file. A change that is wrongly left only blurs a search,
while one that is wrongly undone takes a file from under another program. So in doubt it is left.
"""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import psutil

from testrunner.protocol.undo import SQLITE_COMPANIONS, ProgramsRan
from testrunner.support.disk.originals import Saved, read_original
from testrunner.support.records import frozen

_WATCHED_SECONDS = 0.5
_TICK = 0.02  # Files are stamped by a clock that lags by up to so much.


@frozen
class Activity:
    """What the tests did since files were last put back."""

    written: Collection[str]  # The paths that they were seen to write.
    programs: Sequence[ProgramsRan]
    ended: float  # No test ran after this time.

    def may_explain(self, saved: Saved, new: Collection[str]) -> bool:
        """Whether the tests may have made this change. `new` are the paths that did not exist."""
        path = saved.path
        last_change = _last_change(saved.path)
        if last_change is None:
            return path in self.written or bool(self.programs)
        if last_change > self.ended:
            return False
        if path in self.written:
            return True
        if path.endswith(".py"):
            return False  # People go on editing while a search runs.
        # A directory that is moved gets a new time, and what is in it does not.
        times = [last_change]
        parent = os.path.dirname(path)
        while parent in new:
            times.append(_last_change(parent) or 0.0)
            parent = os.path.dirname(parent)
        return any(ran.began - _TICK <= t <= ran.ended for ran in self.programs for t in times)


class Authorship:
    def __init__(self) -> None:
        self._shared: set[str] = set()  # Others change these, so they are never put back.
        self._examined: set[str] = set()

    def is_shared(self, path: str) -> bool:
        return _main_file(path) in self._shared

    def of_tests(self, changed: Sequence[Saved], activity: Activity) -> list[Saved]:
        new = {saved.path for saved in changed if not saved.original.mode}
        groups: defaultdict[str, list[Saved]] = defaultdict(list)
        for saved in changed:
            groups[_main_file(saved.path)].append(saved)
        explained = {}
        for name, group in groups.items():
            if name in self._shared:
                continue
            if all(activity.may_explain(saved, new) for saved in group):
                explained[name] = group
            elif any(saved.original.is_file for saved in group):
                self._shared.add(name)
        first_seen = [x for name in explained.keys() - self._examined for x in explained[name]]
        self._examined.update(explained)
        self._shared.update(map(_main_file, _in_use(first_seen)))
        return [x for name in explained if name not in self._shared for x in explained[name]]


def _in_use(changed: Iterable[Saved]) -> set[str]:
    """The files that another program is writing, now that no test runs."""
    files = {x.path: x for x in changed if read_original(x.path).is_file}
    if not files:
        return set()
    states = {path: read_original(path) for path, saved in files.items() if saved.original.is_file}
    found = _open_for_writing().intersection(files)
    if states:
        time.sleep(_WATCHED_SECONDS)
    return found.union(path for path in states if read_original(path) != states[path])


def _open_for_writing() -> set[str]:
    """Return the files that are open for writing, except in the runner's descendants.

    The runner's own output may be among them.
    """
    ours = set(psutil.Process().children(recursive=True))
    paths: set[str] = set()
    for process in psutil.process_iter():
        if process not in ours:
            with suppress(psutil.Error, OSError):
                # Only Linux tells the mode.
                paths.update(f.path for f in process.open_files() if getattr(f, "mode", "") != "r")
    return paths


def _main_file(path: str) -> str:
    for ending in SQLITE_COMPANIONS:
        if path.endswith(ending):
            return path.removesuffix(ending)
    return path


def _last_change(path: str) -> float | None:
    try:
        return os.lstat(path).st_ctime
    except OSError:
        return None
