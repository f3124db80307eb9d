"""A search's record in `.testrunner/`. If the search is killed, the next command ends its work."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from testrunner.errors import blaming
from testrunner.execution.undo.restorer import Restorer
from testrunner.execution.undo.snapshot import take_snapshot
from testrunner.protocol.undo import UndoRecord
from testrunner.support.codec import MISMATCHES
from testrunner.support.disk.files import make_ignored_directory
from testrunner.support.disk.kept import Kept
from testrunner.support.wording import counted, first_few

Notify = Callable[[str], None]

_PREFIX = "undo-"
_HEARTBEAT = 0.25
_WORKER_OUTLIVES = 2.0  # Seconds for which a worker may outlive its controller's last beat.
_open_here: set[Path] = set()


@contextmanager
def restoring(
    top: Path, excluded: Collection[str], state: Path, kept: Kept, notify: Notify
) -> Iterator[Restorer]:
    """Restore at the end the files in `top`, and any other that a test is seen to write."""
    directory = _new_record(state, kept)
    with _marked_as_in_use(directory):
        with blaming(f"cannot keep a copy of {top} in {directory}", OSError):
            take_snapshot(top, excluded, directory, notify)
        restorer = Restorer(directory, kept)
        try:
            yield restorer
        finally:
            with blaming(f"{directory} has files to restore", OSError):
                restorer.put_back()
                _finish(restorer, notify)


def recover(state: Path, notify: Notify) -> None:
    for directory in state.glob(f"{_PREFIX}*-*"):
        if directory in _open_here or not os.path.isdir(UndoRecord(str(directory)).originals):
            continue
        with blaming(f"{directory} has files to restore", OSError, *MISMATCHES):
            try:
                last_beat = directory.stat().st_mtime
                _, owner, name = directory.name.split("-", 2)
                if _is_in_use(directory, int(owner), last_beat):
                    continue
                # Renaming it keeps any other command from recovering it too.
                claimed = directory.rename(state / f"{_PREFIX}{os.getpid()}-{name}")
            except FileNotFoundError:
                continue
            restorer = Restorer(claimed, Kept.named(name, state))
            if paths := restorer.put_back(ended=last_beat + _WORKER_OUTLIVES):
                notify(
                    f"restored {counted(len(paths), 'path')} that a killed search had changed: "
                    + first_few(sorted(map(os.path.relpath, paths)), 5)
                )
            _finish(restorer, notify)


def _finish(restorer: Restorer, notify: Notify) -> None:
    restorer.keep_the_rest()
    for note in restorer.kept.notes():
        notify(note)
    restorer.remove()


def _new_record(state: Path, kept: Kept) -> Path:
    """Make the record's directory, named by this process's id and by the `kept` directory."""
    directory = state / f"{_PREFIX}{os.getpid()}-{os.path.basename(kept.directory)}"
    try:
        make_ignored_directory(state)
        directory.mkdir(mode=0o700)
    except OSError:
        # Where we cannot write, tests cannot change files either.
        directory = Path(tempfile.mkdtemp(prefix="testrunner-"))
    os.mkdir(UndoRecord(str(directory)).originals)
    return directory


@contextmanager
def _marked_as_in_use(directory: Path) -> Iterator[None]:
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_HEARTBEAT):
            with suppress(OSError):
                os.utime(directory)

    threading.Thread(target=beat, daemon=True).start()
    _open_here.add(directory)
    try:
        yield
    finally:
        _open_here.remove(directory)
        is_over.set()


def _is_in_use(directory: Path, owner: int, last_beat: float) -> bool:
    """Check both process and heartbeat: the owner may be paused, or in another container."""
    with suppress(psutil.Error):
        process = psutil.Process(owner)
        is_the_same = process.create_time() < directory.stat().st_ctime + _WORKER_OUTLIVES
        if is_the_same and owner != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
            return True
    time.sleep(min(max(0.0, last_beat + 3 * _HEARTBEAT - time.time()), 3 * _HEARTBEAT))
    return directory.stat().st_mtime > last_beat
