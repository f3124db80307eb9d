"""Tells the files that the user saves from those that tests, tools and editors write."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from glob import escape, glob
from importlib import import_module
from queue import Empty, Queue
from threading import Event, Thread

from testrunner.errors import UsageError
from testrunner.history.reach import kind_for_all
from testrunner.support.repository import Repository, is_a_tools

# A batch ends once nothing has changed for a step, or else at the limit. Milliseconds.
_STEP, _LONGEST_BATCH = 15, 100
_LATE = 0.3  # Seconds by which news of a deletion may lag.
_COARSE = 0.01  # Files are stamped by a clock that lags by up to a tick.
_LONGEST_CHECKOUT = 30.0


class Saves:
    def __init__(self, tree: Repository) -> None:
        self.inputs: set[str] = set()  # Test files, and what tests have read and left as it was.
        self._tree = tree
        self._outputs: set[str] = set()
        self._on_trial: set[str] = set()  # Code that changed during the last run, by whose hand?
        self._idle = (0.0, 0.0)
        # A SimpleQueue waits for ever if its timeout runs out at the wrong moment.
        self._batches: Queue[list[tuple[str, bool]] | Exception] = Queue()
        self._stop, self._is_armed = Event(), Event()
        try:
            watch = import_module("watchfiles").watch
        except ImportError:
            raise UsageError(
                "watch needs watchfiles; install it with: pip install watchfiles"
            ) from None
        self._thread = Thread(target=self._listen, args=(watch,), daemon=True)
        self._thread.start()
        self._is_armed.wait()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def rest(self) -> None:
        """From now on no test runs, so what changes is the user's doing."""
        self._idle = (time.time(), float("inf"))
        self._on_trial.clear()

    def work(self) -> None:
        self._idle = (self._idle[0], min(self._idle[1], time.time()))

    def take(self, written: Callable[[], Collection[str]], timeout: float = 0.0) -> set[str]:
        """Paths from the top of the repository. Tests are seen to have `written` some."""
        if not (paths := set(self._changed(timeout))):
            return paths
        by_tests = written()
        saves = {path for path in paths if self._is_save(path, path in by_tests)}
        unknown = sorted(saves - self.inputs)
        return saves - self._tree.ignored(unknown) if unknown else saves

    def newer(self, paths: Collection[str], than: float) -> set[str]:
        """News may come late, of a save that an engine has already seen."""

        def is_older(path: str) -> bool:
            with suppress(OSError):
                return os.lstat(os.path.join(self._tree.top, path)).st_ctime < than - _COARSE
            return False

        return {path for path in paths if not is_older(path)}

    def is_checking_out(self) -> bool:
        """git is in the middle of changing files."""
        with suppress(OSError):
            lock = os.stat(os.path.join(self._tree.top, ".git", "index.lock"))
            return time.time() - lock.st_mtime < _LONGEST_CHECKOUT
        return False

    def forget_bytecode(self, paths: Collection[str]) -> None:
        """Python would take it for current after a save of the same size in the same second."""
        for directory, name in (os.path.split(path) for path in paths if path.endswith(".py")):
            stem = os.path.join(self._tree.top, directory, "__pycache__", name.removesuffix(".py"))
            for bytecode in glob(f"{escape(stem)}.*.pyc"):
                with suppress(OSError):
                    os.unlink(bytecode)

    def _is_save(self, path: str, is_written: bool) -> bool:
        is_code = path.endswith(".py") or bool(kind_for_all(path))
        try:
            when = os.lstat(os.path.join(self._tree.top, path)).st_ctime
        except OSError:
            if path not in self.inputs and not kind_for_all(path):
                return False  # An editor's temporary file, most often.
            when = time.time() - _LATE * is_written
        if self._idle[0] < when < self._idle[1]:
            return is_code or path in self.inputs or path not in self._outputs
        if path in self.inputs and not is_written:
            return True
        if is_code and not (is_written or path in self._on_trial or path in self._outputs):
            self._on_trial.add(path)
            return True
        self._outputs.add(path)
        return False

    def _changed(self, timeout: float) -> Iterator[str]:
        with suppress(Empty):
            while True:
                batch, timeout = self._batches.get(timeout=timeout), 0.0
                if isinstance(batch, Exception):
                    raise OSError(
                        f"cannot watch {self._tree.top}: {batch}; "
                        "WATCHFILES_FORCE_POLLING=1 does without the system's help"
                    )
                for name, is_new in batch:
                    yield from self._files_of(name, is_new)

    def _files_of(self, name: str, is_new: bool) -> Iterator[str]:
        """A directory that is moved stands for all that it holds."""
        path = os.path.join(self._tree.top, name)
        if not os.path.isdir(path):
            yield name
            if not os.path.exists(path):
                yield from (each for each in self.inputs if each.startswith(f"{name}/"))
        elif is_new:
            inside = (os.path.join(at, file) for at, _, files in os.walk(path) for file in files)
            names = (n for file in inside for n in self._tree.names_of(file, follows=False))
            yield from (each for each in names if not is_a_tools(each))

    def _listen(self, watch: Callable[..., Iterator[set[tuple[object, str]]]]) -> None:
        timing = {"step": _STEP, "debounce": _LONGEST_BATCH, "rust_timeout": 4 * _STEP}
        manners = {"yield_on_timeout": True, "ignore_permission_denied": True, "watch_filter": None}
        try:
            for changes in watch(self._tree.top, stop_event=self._stop, **timing, **manners):
                self._is_armed.set()
                batch = [
                    (name, getattr(change, "name", "") == "added")
                    for change, path in changes
                    for name in self._tree.names_of(path, follows=False)
                    if name and not is_a_tools(name)
                ]
                if batch:
                    self._batches.put(batch)
        except Exception as error:
            self._batches.put(error)
        self._is_armed.set()
