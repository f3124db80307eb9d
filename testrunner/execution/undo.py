"""Undoes what probes have written; after a kill, at the next command."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from testrunner.errors import UsageError, blaming
from testrunner.support.codec import MISMATCHES
from testrunner.support.files import make_ignored_directory
from testrunner.support.originals import Original, Originals
from testrunner.support.wording import counted, first_few

_PREFIX = "undo-"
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
    """Yields the directory for them. The lock beside it, and its time, show that it is in use."""
    from filelock import FileLock

    with blaming(f"cannot keep the originals of the files that tests write in {state}", OSError):
        make_ignored_directory(state)
        top = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=state))
    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_BEAT):
            with suppress(OSError):
                os.utime(top)

    with FileLock(top / "lock"):
        (directory := top / "originals").mkdir()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield str(directory)
        finally:
            is_over.set()
            undo(str(directory))
            directory.rmdir()
    shutil.rmtree(top, ignore_errors=True)


def recover(state: Path, notify: Callable[[str], None]) -> None:
    for directory in state.glob(f"{_PREFIX}*/originals"):
        from filelock import FileLock, Timeout

        last_beat = directory.parent.stat().st_mtime
        with (
            blaming(f"{directory} has files to restore, and cannot be read", *MISMATCHES),
            suppress(Timeout),
            FileLock(directory.parent / "lock", timeout=0),
        ):
            _recover(Originals(str(directory)), last_beat + _DYING, notify)
        if not directory.exists():
            shutil.rmtree(directory.parent, ignore_errors=True)


def _recover(originals: Originals, killed: float, notify: Callable[[str], None]) -> None:
    def is_edited(original: Original) -> bool:
        return os.path.isfile(original.path) and os.path.getmtime(original.path) > killed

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
