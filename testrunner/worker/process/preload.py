"""Preloads modules in the fork server in such a way that a worker cannot tell.

The server undoes what each import did to the environment, `sys.path` and the warning filters.
A worker starts with the preloaded modules out of `sys.modules`. When it imports one, the module
and its effects appear, provided that a cold import at that moment would have been the same.
If not, the worker reports that it is stale and the controller starts it again elsewhere.

A learned layer comes in two steps. The modules of torch that it has brought in appear when the
worker imports any of them. Its own module appears only when that is imported, and the worker is
stale unless this happens before the tests begin.
"""

import importlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from itertools import takewhile
from types import ModuleType
from typing import Any, NoReturn

from testrunner.protocol.from_worker import Stale
from testrunner.protocol.places import INCIDENTAL_VARIABLES
from testrunner.protocol.with_server import LEARNED_MODULES, Layer
from testrunner.state.named.torch_compiler import changed_options
from testrunner.state.threads import other_threads
from testrunner.state.values import same
from testrunner.support.environment import Changes, apply, changed, difference
from testrunner.support.records import frozen
from testrunner.support.source.source_imports import imported_names, is_within
from testrunner.support.source.source_text import read_source
from testrunner.worker.process import fork_safety
from testrunner.worker.process.import_hooks import Finder, executing_with

# Some of torch's modules ask whether CUDA is available, which otherwise starts its driver.
WITHOUT_STARTING_CUDA = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


@frozen
class _Import:
    """One layer as the server imported it: under what environment, and with what effects."""

    name: str
    is_learned: bool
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
        environment = dict(os.environ)
        path = list(sys.path)
        self._hidden: dict[str, _Import] = {}  # The layers that the worker has not imported yet.
        self._begun: set[str] = set()  # The learned layers whose first step is done.
        self._finders: dict[str, Finder] = {}
        self._checking = True
        self._torch_settings: dict[str, object] = {}
        self.modules: dict[str, ModuleType] = {}
        for layer in layers:
            apply(dict(layer.changes))
            # What a plugin or an earlier layer imports is there in a cold process too.
            if layer.module not in sys.modules and importlib.util.find_spec(layer.module):
                self._hidden[layer.module] = _import(layer)
        self._variables = difference(environment, dict(os.environ))
        apply(difference(dict(os.environ), environment))
        sys.path[:] = path

    def hide(self) -> None:
        """Take the preloaded modules out of `sys.modules`. Call this in the server, last of all."""
        if any(hidden.is_learned for hidden in self._hidden.values()):
            self._torch_settings = _torch_settings()
        for hidden in reversed(self._hidden.values()):
            self.modules.update(hidden.modules)
            for name in _roots(hidden):
                if "." in name:
                    parent, _, child = name.rpartition(".")
                    vars(sys.modules[parent]).pop(child, None)
            for name in hidden.modules:
                sys.modules.pop(name, None)
            names = hidden.modules if hidden.is_learned else {hidden.name}
            self._finders[hidden.name] = Finder(names, partial(self._wrap, hidden))

    def settle(self, needs_all: bool) -> None:
        """Make the last checks. Once collection is over, the worker cannot be started again."""
        for hidden in self._hidden.values():
            # A submodule such as dynamo is imported lazily by the first test.
            if needs_all and "." not in hidden.name:
                self.on_stale(Stale(hidden.name, f"does not import {hidden.name} after all"))
            self._check_environment(hidden)
        self._checking = False

    def require_learned(self) -> None:
        """Report the worker as stale if it has not imported a learned layer.

        Call this when the file is collected or has ended, since such a layer may be why it ended.
        """
        for hidden in self._hidden.values():
            if hidden.is_learned:
                self.on_stale(Stale(hidden.name, f"does not import {hidden.name} this time"))

    def _wrap(self, hidden: _Import, spec: ModuleSpec) -> ModuleSpec:
        return executing_with(spec, lambda placeholder: self._reveal(hidden, spec))

    def _reveal(self, hidden: _Import, spec: ModuleSpec) -> None:
        """Put the modules back. An import returns whatever is in `sys.modules` afterwards."""
        loaded = getattr(hidden.modules[spec.name], "__file__", None)
        if self._checking and spec.origin != loaded:
            self.on_stale(Stale(hidden.name, f"has a {spec.name} of its own"))
        if hidden.is_learned:
            self._reveal_dependencies(hidden)
            if spec.name != hidden.name:
                return
            self._check_torch_settings(hidden)
        if self._checking:
            self._check_environment(hidden)
        sys.modules.update(hidden.modules)
        if self._hidden.pop(hidden.name, None):
            self._finders[hidden.name].remove()
            if not hidden.is_learned:
                _replay(hidden)

    def _reveal_dependencies(self, hidden: _Import) -> None:
        """Do a learned layer's first step, after the layers that the server imported before it."""
        if hidden.name in self._begun:
            return
        for earlier in list(takewhile(lambda each: each is not hidden, self._hidden.values())):
            if earlier.is_learned:
                self._reveal_dependencies(earlier)
            else:
                importlib.import_module(earlier.name)
        self._check_torch_settings(hidden)
        self._check_environment(hidden)
        sys.modules.update({n: m for n, m in hidden.modules.items() if n != hidden.name})
        for name in _roots(hidden):
            parent, _, child = name.rpartition(".")
            if name != hidden.name and parent in sys.modules:
                setattr(sys.modules[parent], child, hidden.modules[name])
        self._begun.add(hidden.name)
        _replay(hidden)

    def _check_torch_settings(self, hidden: _Import) -> None:
        for name, value in _torch_settings().items():
            if not same(value, self._torch_settings.get(name, {})):
                reason = f"changes {name} before it imports {hidden.name}"
                self.on_stale(Stale(hidden.name, reason))

    def _check_environment(self, hidden: _Import) -> None:
        # Once a learned layer has begun, the variables that it and later ones set are there too.
        ours = self._variables if hidden.name in self._begun else {}
        changes = {
            name: value
            for name, value in difference(hidden.environment, dict(os.environ)).items()
            if not name.startswith(INCIDENTAL_VARIABLES) and (name, value) not in ours.items()
        }
        if changes:
            reason = f"changes {', '.join(sorted(changes))} before it imports {hidden.name}"
            self.on_stale(Stale(hidden.name, reason, changes))


def learned_modules() -> tuple[str, ...]:
    """Return the learnable modules that this worker has imported and a server could preload.

    There are none if a server that imported them would not be safe to fork.
    """
    if other_threads() or fork_safety.has_started_device():
        return ()
    loaded = (name for name in LEARNED_MODULES if name in sys.modules)
    if fork_safety.has_read_arguments():
        return tuple(name for name in loaded if not is_within(name, "torch.testing"))
    return tuple(loaded)


def _torch_settings() -> dict[str, object]:
    """Return the settings, besides the environment, that torch's modules may read at import."""
    torch = sys.modules["torch"]
    return {
        "the default dtype": torch.get_default_dtype(),
        "the default device": getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None),
        **changed_options(),
    }


def _roots(hidden: _Import) -> list[str]:
    """Return the layer's own module, and its modules whose package lies outside the layer."""
    outermost = (name for name in hidden.modules if name.rpartition(".")[0] not in hidden.modules)
    return list(dict.fromkeys([*outermost, hidden.name]))


def _import(layer: Layer) -> _Import:
    environment = dict(os.environ)
    path = list(sys.path)
    earlier = set(sys.modules)
    with warnings.catch_warnings(record=True) as issued, changed(WITHOUT_STARTING_CUDA):
        warnings.resetwarnings()
        warnings.simplefilter("always")
        (marker,) = _filters()
        importlib.import_module(layer.module)
        for helper in layer.dependencies_of:
            _import_dependencies(helper)
        filters = list(_filters())
    split = filters.index(marker) if marker in filters else len(filters)
    if layer.is_learned:
        names = [name for name in sys.modules if is_within(name, "torch") and name not in earlier]
    else:
        names = [name for name in sys.modules if is_within(name, layer.module)]
    return _Import(
        name=layer.module,
        is_learned=layer.is_learned,
        modules={name: sys.modules[name] for name in names},
        environment=environment,
        variables=difference(environment, dict(os.environ)),
        paths=[entry for entry in sys.path if entry not in path],
        filters_in_front=filters[:split],
        filters_behind=filters[split + 1 :],
        issued=issued,
    )


def _filters() -> Any:
    """Return the warning filters, which free-threaded builds keep in a context variable."""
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
    """Apply what the import did to the environment, `sys.path` and warnings in the server."""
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
