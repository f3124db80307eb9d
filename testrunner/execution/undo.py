"""Undoes what probes have written; after a kill, at the next command."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from testrunner.errors import UsageError, blaming
from testrunner.support.codec import MISMATCHES
from testrunner.support.files import make_ignored_directory
from testrunner.support.originals import Original, Originals
from testrunner.support.wording import counted, first_few

_PREFIX, _ORIGINALS = "undo-", "originals"
_BEAT = 0.25
_DYING = 2.0  # Seconds for which a worker may outlive its controller's last beat.


def undo(directory: str) -> list[str]:
    """Returns the paths that had changed."""
    originals = Originals(directory)
    if failed := originals.put_back(changed := originals.changed()):
        copy = originals.copy_of(failed[0])
        raise UsageError(f"cannot undo what a test did to {failed[0]}; what it held is in {copy}")
    originals.forget()
    return [original.path for original in changed]


@contextmanager
def keeping_originals(state: Path) -> Iterator[str]:
    """Yields the directory for them. The name and the time of its parent show that it is in use."""
    try:
        make_ignored_directory(state)
        top = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-", dir=state))
    except OSError:
        top = Path(tempfile.mkdtemp(prefix="testrunner-"))  # Nor can tests change that project.
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_BEAT):
            with suppress(OSError):
                os.utime(top)

    (directory := top / _ORIGINALS).mkdir()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield str(directory)
    finally:
        is_over.set()
        undo(str(directory))
        shutil.rmtree(top, ignore_errors=True)


def recover(state: Path, notify: Callable[[str], None]) -> None:
    for top in (directory.parent for directory in state.glob(f"{_PREFIX}*-*/{_ORIGINALS}")):
        with blaming(f"{top} has files to restore", OSError, *MISMATCHES):
            try:
                last_beat, (_, owner, rest) = top.stat().st_mtime, top.name.split("-", 2)
                if _is_in_use(top, int(owner), last_beat):
                    continue
                # So that no other command does the same.
                top = top.rename(top.with_name(f"{_PREFIX}{os.getpid()}-{rest}"))
            except FileNotFoundError:
                continue
            _recover(Originals(str(top / _ORIGINALS)), last_beat + _DYING, notify)
            top.rmdir()


def _is_in_use(top: Path, owner: int, last_beat: float) -> bool:
    """Its owner may be paused, or in another container."""
    with suppress(psutil.Error):
        process = psutil.Process(owner)
        is_the_same = process.create_time() < top.stat().st_ctime + _DYING and owner != os.getpid()
        if is_the_same and process.status() != psutil.STATUS_ZOMBIE:
            return True
    time.sleep(min(max(0.0, last_beat + 3 * _BEAT - time.time()), 3 * _BEAT))
    return top.stat().st_mtime > last_beat


def _recover(originals: Originals, killed: float, notify: Callable[[str], None]) -> None:
    def is_edited(original: Original) -> bool:
        return os.path.isfile(original.path) and os.stat(original.path).st_ctime > killed

    changed = originals.changed()
    ours = [original for original in changed if not is_edited(original)]
    left = originals.put_back(ours) + [x.path for x in changed if x.size and x not in ours]
    if ours:
        names = first_few([os.path.relpath(original.path) for original in ours], 5)
        notify(f"restored {counted(len(ours), 'path')} that a killed search had changed: {names}")
    if left:
        kept = Originals(f"{os.path.dirname(originals.directory)}-kept")
        os.rename(originals.directory, kept.directory)
        for path in left:
            notify(
                f"a killed search had changed {path}, and so has someone since; it is left as it "
                f"is, and what it held before is in {kept.copy_of(path)}"
            )
    else:
        originals.forget()
        os.rmdir(originals.directory)
