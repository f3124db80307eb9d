"""Ends an interpreter without the parts of its shutdown that take long and change nothing."""

import atexit
import ctypes
import gc
import io
import os
import sys
import threading
import weakref
from collections.abc import Container
from itertools import compress
from os import _exit
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

from testrunner.state.owners import file_of
from testrunner.support.source.ownership import is_installed
from testrunner.worker.process.descriptors import flush_each
from testrunner.worker.process.forking import flush
from testrunner.worker.process.import_hooks import after_import

_finalize: Any = weakref.finalize
_PLAIN_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)


class QuickExit:
    """Lets a forked worker finalise what it created and leave alone what it inherited.

    The interpreter still shuts down for real: threads are joined, `atexit` handlers run, and the
    worker's own modules and libraries are destroyed. Destroying torch as well would copy every
    page that it shares with the server, which takes longer than most test files.
    """

    def __init__(self) -> None:
        self._inherited: dict[str, Any] = {}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._inherited))
        self._packages: set[str] = set()  # torch, and the packages that it has imported.
        self._finalizers: list[Any] = []
        self._libc = ctypes.CDLL(None)
        # Registered before the preloaded modules register theirs, so that it runs after them.
        atexit.register(self._abandon_inherited_modules)

    def note_inheritance(self) -> None:
        """Note the modules that workers inherit. Call this in the server, after its imports."""
        own = ("__main__", "__mp_main__", "builtins", "sys")
        self._inherited.update((name, m) for name, m in sys.modules.items() if name not in own)
        # torch alone has thousands of these, to unregister its operators at exit.
        self._finalizers = list(weakref.finalize._registry)  # type: ignore[attr-defined]
        for finalizer in self._finalizers:
            finalizer.atexit = False

    def note_libraries(self) -> None:
        """Leave installed libraries alone at exit. Each worker still finalises the project's."""
        self._abandon(_libraries())

    def expect_torch(self) -> None:
        """Let a process that imports torch itself end about as quickly as one that inherits it."""
        earlier: set[str] = set()

        def after(torch: object) -> None:
            if "PYTEST_CURRENT_TEST" in os.environ:
                return
            self._packages = {name.partition(".")[0] for name in _libraries().keys() - earlier}
            self._packages.add("torch")
            # Arming would also cut off the C exit handlers of libraries imported before torch.
            if earlier.intersection(_libraries()) - self._inherited.keys() <= {"torch"}:
                self.arm()
            # No collection frees what is frozen. But a shutdown empties the modules that are alive.
            older = [sys.modules.get(n) for n in earlier.difference(sys.stdlib_module_names)]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(older))
            gc.freeze()

        after_import("torch", after, lambda: earlier.update(sys.modules))

    def arm(self) -> None:
        """Skip the C exit handlers registered so far. Call this straight after the fork."""
        if hasattr(self._libc, "on_exit"):
            # C exit handlers run newest first, so these two cut off the server's.
            self._libc.on_exit(self._libc._exit, None)
            self._libc["__cxa_atexit"](self._libc.fflush, None, None)

    def leave_early(self) -> None:
        """Cut the shutdown short. Call this in a worker that is about to exit with code 0."""
        self._abandon_torch()
        # `PyDLL` keeps the GIL, which a C++ destructor needs if it holds Python's objects.
        vars(sys)["_testrunner_exit"] = _ExitWhenDropped(ctypes.PyDLL(None).exit)

    def leave_at_once(self) -> NoReturn:
        """Exit as an interpreter does, but free no object: that takes seconds for a large suite.

        Threads are joined, and exit handlers and finalisers run.
        """
        self._abandon_torch()
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        _run_finalisers(self._packages)
        flush()
        ctypes.PyDLL(None).exit(0)
        _exit(0)

    def clean_up_server(self) -> None:
        """Remove the temporary directories that imports made, which all workers have shared."""
        for finalizer in self._finalizers:
            details = finalizer.peek()
            if details and isinstance(details[0], TemporaryDirectory):
                finalizer()

    def _abandon_torch(self) -> None:
        if self._packages:
            libraries = _libraries().items()
            self._abandon({n: m for n, m in libraries if n.partition(".")[0] in self._packages})

    def _abandon(self, modules: dict[str, Any]) -> None:
        self._inherited.update(modules)
        if "torch" not in modules:
            return
        for finalizer in list(_finalize._registry):
            if (details := finalizer.peek()) and _is_torchs(details[1]):
                finalizer.atexit = False

    def _abandon_inherited_modules(self) -> None:
        for name in self._inherited:
            sys.modules.pop(name, None)


def _libraries() -> dict[str, Any]:
    # From a copy, since asking whether a file is installed may import a module.
    modules = ((name, m) for name, m in sys.modules.copy().items() if not name.endswith("_main__"))
    return {name: m for name, m in modules if is_installed(file_of(m) or "")}


def _run_finalisers(spared_packages: Container[str]) -> None:
    """Call every `__del__`, as the garbage collector would.

    Plain files are only flushed, since other finalisers may write to them.
    """
    gc.disable()
    gc.unfreeze()
    objects = gc.get_objects()
    kinds = list(map(type, objects))
    finalised = {
        key
        for key, kind in dict(zip(map(id, kinds), kinds, strict=True)).items()
        if any("__del__" in vars(base) for base in kind.__mro__)
        and str(kind.__module__).partition(".")[0] not in spared_packages
    }
    found = list(compress(objects, map(finalised.__contains__, map(id, kinds))))
    files = [each for each in found if type(each) in _PLAIN_FILES]
    flush_each(files)
    for each in reversed(found):
        if type(each) not in _PLAIN_FILES:
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(each))
    flush_each(files)


def _is_torchs(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch.")


class _ExitWhenDropped:
    """Exits the process when `sys` is emptied.

    `sys` is the last module that a shutdown empties. After it, only memory is left to free.
    """

    def __init__(self, c_exit: Any) -> None:
        self._steps = (gc.collect, sys.stdout.flush, sys.stderr.flush)
        self._exit = c_exit

    def __del__(self) -> None:
        try:
            for step in self._steps:
                step()
        finally:
            self._exit(0)
