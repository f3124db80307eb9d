"""Tells when an import begins and ends, so that its side effects are not taken for a test's.

The import system takes a lock for each module, and this stands in for that lock's context manager.
Unlike a wrapped loader it adds no frame under the module, which warnings and tracebacks would see.
"""

import sys
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import _bootstrap
from typing import Any

# It is called with the module's name and the file that imports it.
AroundImport = Callable[[str, str], AbstractContextManager[object]]


def watch_imports(around: AroundImport) -> Callable[[], None]:
    """Enter `around` for each outermost import of a new module. Returns how to stop."""
    machinery: Any = _bootstrap
    real = machinery._ModuleLockManager
    outermost = allocate_lock()
    # Some code tries an optional import at every call. This holds where each was sought in vain.
    missing: dict[str, object] = {}

    def may_load(name: str) -> bool:
        is_still_missing = name in missing and missing[name] == _where_sought()
        return not (name in sys.modules or is_still_missing)

    class Watching(real):  # type: ignore[misc, valid-type]
        context: AbstractContextManager[object] | None = None

        def __enter__(self) -> None:
            super().__enter__()
            name = self._name
            if may_load(name) and outermost.acquire(False):
                try:
                    context = around(name, _importer())
                    context.__enter__()
                    self.context = context
                finally:
                    if self.context is None:
                        outermost.release()

        def __exit__(self, *error: Any) -> None:
            try:
                if self.context is not None:
                    if error[0] is ModuleNotFoundError:
                        missing[self._name] = _where_sought()
                    try:
                        self.context.__exit__(None, None, None)
                    finally:
                        outermost.release()
            finally:
                super().__exit__(*error)

    machinery._ModuleLockManager = Watching
    return lambda: setattr(machinery, "_ModuleLockManager", real)


def _where_sought() -> object:
    """The directories and the finders that an import would go through now."""
    return list(sys.path or ()), list(map(id, sys.meta_path or ()))


def _importer() -> str:
    frame: Any = sys._getframe(2)
    while frame.f_back and "importlib" in frame.f_code.co_filename:
        frame = frame.f_back
    return str(frame.f_code.co_filename)
