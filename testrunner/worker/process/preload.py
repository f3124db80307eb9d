"""Importing modules in the fork server so that a worker cannot tell.

The server undoes what each import did to the environment, `sys.path` and the warning filters.
A worker starts with the preloaded modules out of `sys.modules`. When it imports one, the module
and its effects appear, provided that a cold import at that moment would have been the same.
If not, the worker reports that it is stale and the controller starts it again elsewhere.
"""

import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from testrunner.protocol.from_worker import Stale
from testrunner.protocol.places import WORKER_VARIABLE
from testrunner.protocol.with_server import Layer
from testrunner.support.environment import Changes, apply, changed, difference
from testrunner.support.source_imports import imported_names, is_within
from testrunner.support.source_text import read_source
from testrunner.worker.process.import_hooks import Finder, executing_with

# The runner, pytest and PyTorch's `run_tests` set these, and no import depends on them.
_INCIDENTAL_VARIABLES = (WORKER_VARIABLE, "PYTEST_", "NO_COLOR")
# Some of torch's modules ask whether CUDA is available, which otherwise starts its driver.
WITHOUT_STARTING_CUDA = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


@dataclass(frozen=True)
class _Import:
    """One layer as the server imported it: under what environment, and with what effects."""

    name: str
    modules: dict[str, ModuleType]
    environment: dict[str, str]
    variables: Changes
    paths: list[str]
    filters_in_front: list[Any]
    filters_behind: list[Any]
    issued: list[warnings.WarningMessage]


class Preloaded:
    on_stale: Callable[[Stale], NoReturn]  # Each worker sets this.

    def __init__(self, layers: Iterable[Layer]) -> None:
        environment, path = dict(os.environ), list(sys.path)
        self._hidden: dict[str, _Import] = {}
        self._checking = True
        self.modules: dict[str, ModuleType] = {}
        for layer in layers:
            apply(dict(layer.changes))
            # What a plugin or an earlier layer imports is there in a cold process too.
            if layer.module not in sys.modules and importlib.util.find_spec(layer.module):
                self._hidden[layer.module] = _import(layer)
        apply(difference(dict(os.environ), environment))
        sys.path[:] = path

    def hide(self) -> None:
        """Call in the server, last of all."""
        for hidden in reversed(self._hidden.values()):
            self.modules.update(hidden.modules)
            parent, _, child = hidden.name.rpartition(".")
            if parent:
                vars(sys.modules[parent]).pop(child, None)
            for name in hidden.modules:
                sys.modules.pop(name, None)
            self._await(hidden)

    def settle(self, needs_all: bool) -> None:
        """Collection is over, and with it the last moment to start again."""
        for hidden in self._hidden.values():
            # A submodule such as dynamo is imported lazily by the first test.
            if needs_all and "." not in hidden.name:
                self.on_stale(Stale(hidden.name, f"does not import {hidden.name} after all"))
            self._check_environment(hidden)
        self._checking = False

    def _await(self, hidden: _Import) -> None:
        def wrap(spec: ModuleSpec) -> ModuleSpec:
            return executing_with(spec, lambda placeholder: reveal(spec))

        def reveal(spec: ModuleSpec) -> None:
            if self._checking:
                loaded = getattr(hidden.modules[hidden.name], "__file__", None)
                if spec.origin != loaded:
                    self.on_stale(Stale(hidden.name, f"has a {hidden.name} of its own"))
                self._check_environment(hidden)
            # The import system returns whatever is in `sys.modules` afterwards.
            sys.modules.update(hidden.modules)
            if self._hidden.pop(hidden.name, None):
                finder.remove()
                _replay(hidden)

        finder = Finder(hidden.name, wrap)

    def _check_environment(self, hidden: _Import) -> None:
        changes = {
            name: value
            for name, value in difference(hidden.environment, dict(os.environ)).items()
            if not name.startswith(_INCIDENTAL_VARIABLES)
        }
        if changes:
            reason = f"changes {', '.join(sorted(changes))} before it imports {hidden.name}"
            self.on_stale(Stale(hidden.name, reason, changes))


def _import(layer: Layer) -> _Import:
    environment, path = dict(os.environ), list(sys.path)
    with warnings.catch_warnings(record=True) as issued, changed(WITHOUT_STARTING_CUDA):
        warnings.resetwarnings()
        warnings.simplefilter("always")
        (marker,) = _filters()
        importlib.import_module(layer.module)
        for helper in layer.dependencies_of:
            _import_dependencies(helper)
        filters = list(_filters())
    split = filters.index(marker) if marker in filters else len(filters)
    return _Import(
        name=layer.module,
        modules={name: m for name, m in sys.modules.items() if is_within(name, layer.module)},
        environment=environment,
        variables=difference(environment, dict(os.environ)),
        paths=[entry for entry in sys.path if entry not in path],
        filters_in_front=filters[:split],
        filters_behind=filters[split + 1 :],
        issued=issued,
    )


def _filters() -> Any:
    """Free-threaded builds keep them in a context variable."""
    return warnings._get_filters() if hasattr(warnings, "_get_filters") else warnings.filters


def _import_dependencies(helper: str) -> None:
    """Import what `helper` imports, except from its own package."""
    spec = importlib.util.find_spec(helper)
    package = helper.rpartition(".")[0]
    for name in imported_names(read_source(spec.origin or "") if spec else ""):
        parent, _, member = name.rpartition(".")
        if name.startswith(".") or is_within(name, package):
            continue
        if not parent or not hasattr(sys.modules.get(parent), member):
            with suppress(ImportError):
                importlib.import_module(name)


def _replay(hidden: _Import) -> None:
    apply(hidden.variables)
    sys.path.extend(hidden.paths)
    filters = _filters()
    filters[:] = [*hidden.filters_in_front, *filters, *hidden.filters_behind]
    warnings._filters_mutated()  # type: ignore[attr-defined]
    for warning in hidden.issued:
        # Filters match on the module's name, which the record of a warning lacks.
        origins = (
            n for n, m in hidden.modules.items() if vars(m).get("__file__") == warning.filename
        )
        warnings.warn_explicit(
            warning.message,
            warning.category,
            warning.filename,
            warning.lineno,
            module=next(origins, hidden.name),
        )
