"""Tells the files that the user saves from those that tests, tools and editors write."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from glob import escape, glob
from importlib import import_module
from queue import Empty, Queue
from threading import Event, Thread

from testrunner.errors import UsageError
from testrunner.support.disk.fingerprints import Fingerprints
from testrunner.support.source.repository import Repository, is_tool_file

# A batch ends once nothing has changed for a step, or else at the limit. Both are milliseconds.
_STEP, _LONGEST_BATCH = 15, 100
_COARSE = 0.01  # Files are stamped by a clock that lags by up to a tick.
_ONE_SAVE = 0.1  # An editor empties a file and fills it: two changes within so many seconds.
_LONGEST_CHECKOUT = 30.0


class Saves:
    def __init__(self, tree: Repository) -> None:
        self.modules: set[str] = set()  # These are test files, and what they are known to import.
        self.stable: set[str] = set()  # A run has left these modules as they were.
        self._tracked = tree.tracked()
        self.tree = tree
        self._outputs: set[str] = set()
        self._first_changes: dict[str, float] = {}  # It says when each first changed during a run.
        self._contents: dict[str, str] = {}  # It has the last fingerprint of each file.
        self._idle = (0.0, 0.0)
        self._tests_ended = 0.0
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
        """Notes that from now on no test runs, so what changes is the user's doing."""
        self._idle = (time.time(), float("inf"))

    def work(self) -> None:
        self._idle = (self._idle[0], min(self._idle[1], time.time()))

    @contextmanager
    def while_tests_run(self) -> Iterator[None]:
        self._tests_ended = float("inf")
        try:
            yield
        finally:
            self._tests_ended = time.time()

    def take(self, timeout: float = 0.0) -> set[str]:
        """Returns the files saved since the last call, by their paths from the repository's top."""
        saves = {path for path in set(self._changed(timeout)) if self._is_save(path)}
        unknown = sorted(saves - self.modules)
        return saves - self.tree.ignored(unknown) if unknown else saves

    def newer(self, paths: Collection[str], than: float) -> set[str]:
        """Leaves out older saves, since one that an engine has seen may be reported late."""

        def is_older(path: str) -> bool:
            with suppress(OSError):
                return os.lstat(os.path.join(self.tree.top, path)).st_ctime < than - _COARSE
            return False

        return {path for path in paths if not is_older(path)}

    def is_checking_out(self) -> bool:
        """Whether git is in the middle of changing files."""
        with suppress(OSError):
            lock = os.stat(os.path.join(self.tree.top, ".git", "index.lock"))
            return time.time() - lock.st_mtime < _LONGEST_CHECKOUT
        return False

    def forget_bytecode(self, paths: Collection[str]) -> None:
        """Old bytecode would look current after a save of the same size in the same second."""
        for directory, name in (os.path.split(path) for path in paths if path.endswith(".py")):
            stem = os.path.join(self.tree.top, directory, "__pycache__", name.removesuffix(".py"))
            for bytecode in glob(f"{escape(stem)}.*.pyc"):
                with suppress(OSError):
                    os.unlink(bytecode)

    def _is_save(self, path: str) -> bool:
        may_be_input = path in self.modules or path in self._tracked or path.endswith(".py")
        try:
            when = os.lstat(os.path.join(self.tree.top, path)).st_ctime
        except OSError:
            if not may_be_input:
                return False  # Most often this is an editor's temporary file.
            when = time.time()
        if self._idle[0] < when < self._idle[1]:
            self._first_changes.pop(path, None)
            self._contents.pop(path, None)
            return may_be_input or path not in self._outputs
        # The suite's code is running, so this may be its doing.
        if not may_be_input and when < self._tests_ended:
            self._outputs.add(path)
            return False
        contents = Fingerprints(self.tree.top)[path]
        before = self._contents.get(path)
        self._contents[path] = contents
        if contents == before:
            return False
        if path in self.stable or os.path.basename(path) == "conftest.py":
            return True
        # The first time it counts. If that happens again, the suite is taken to write it.
        first = self._first_changes.setdefault(path, when)
        return when - first < _ONE_SAVE and path not in self._outputs

    def _changed(self, timeout: float) -> Iterator[str]:
        with suppress(Empty):
            while True:
                batch = self._batches.get(timeout=timeout)
                timeout = 0.0
                if isinstance(batch, Exception):
                    raise OSError(
                        f"cannot watch {self.tree.top}: {batch}; "
                        "WATCHFILES_FORCE_POLLING=1 does without the system's help"
                    )
                for name, is_new in batch:
                    yield from self._files_of(name, is_new)

    def _files_of(self, name: str, is_new: bool) -> Iterator[str]:
        """A directory that is moved stands for all that it holds."""
        path = os.path.join(self.tree.top, name)
        if not os.path.isdir(path):
            yield name
            if not os.path.exists(path):
                known = self.modules | self._tracked
                yield from (each for each in known if each.startswith(f"{name}/"))
        elif is_new:
            inside = (os.path.join(at, file) for at, _, files in os.walk(path) for file in files)
            names = (n for file in inside for n in self.tree.names_of(file, follows=False))
            yield from (each for each in names if not is_tool_file(each))

    def _listen(self, watch: Callable[..., Iterator[set[tuple[object, str]]]]) -> None:
        timing = {"step": _STEP, "debounce": _LONGEST_BATCH, "rust_timeout": 4 * _STEP}
        options = {"yield_on_timeout": True, "ignore_permission_denied": True, "watch_filter": None}
        try:
            for changes in watch(self.tree.top, stop_event=self._stop, **timing, **options):
                self._is_armed.set()
                batch = [
                    (name, getattr(change, "name", "") == "added")
                    for change, path in changes
                    for name in self.tree.names_of(path, follows=False)
                    if name and not is_tool_file(name)
                ]
                if batch:
                    self._batches.put(batch)
        except Exception as error:
            self._batches.put(error)
        self._is_armed.set()
