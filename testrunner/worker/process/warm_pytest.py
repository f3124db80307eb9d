"""Does once, in the fork server, the part of pytest's start-up that is the same for every file.

That part is most of a warm worker's cost. The shortcuts rest on pytest's internals, so each
checks that it applies, and pytest does the work itself where one does not.
"""

import importlib.metadata
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from testrunner.support.environment import changed
from testrunner.worker import pytest_internals as internals


class WarmPytest:
    def __init__(self, args: Sequence[str]) -> None:
        """`args` are like those that the workers will have, and say which plugins to load."""
        self._path = list(sys.path)
        self._distributions: list[Any] = []
        self._fixtures: dict[object, list[str]] = {}
        self._parsers: dict[object, Any] = {}
        self._config: pytest.Config | None = None
        self._blocked = _blocked_plugins(args)
        with self.shortcuts():
            _rehearse()
        everything = map(_Distribution, importlib.metadata.distributions())
        self._distributions = [d for d in everything if d.has_plugins]
        # Any failure comes again in the worker, which reports it.
        with suppress(Exception, SystemExit), self.shortcuts():
            # Through pytest, which warns of plugins that its assertion rewriter did not load.
            internals.prepare_config(list(args), [_InstalledPluginsOnly()])
        with suppress(Exception):
            self._config = getattr(*internals.GET_CONFIG)(list(args))
            with self.shortcuts():
                internals.option_parser(self._config).parse_known_args([])

    @contextmanager
    def shortcuts(self) -> Iterator[None]:
        """Surround one call of `pytest.main`. A test that calls it again gets no shortcut."""
        with ExitStack() as self._patches:
            self._patch(importlib.metadata, "distributions", self._known_distributions)
            self._patch(*internals.GET_CONFIG, self._ready_config)
            self._patch(*internals.GET_PARSER, self._last_parser)
            internals.fixtures_namespace["dir"] = partial(self._fixture_names, dir)
            self._patches.callback(internals.fixtures_namespace.pop, "dir")
            yield

    def pytest_collection(self) -> None:
        """Remove the shortcuts once start-up is over, so that tests see pytest as it is."""
        self._patches.close()

    def _patch(self, owner: object, name: str, shortcut: Any) -> None:
        def wrap(real: Any) -> Any:
            return lambda *args, **kwargs: shortcut(real, *args, **kwargs)

        self._patches.enter_context(internals.patched(owner, name, wrap))

    def _known_distributions(self, real: Any, **query: Any) -> Any:
        """Spare pytest from reading the metadata of every installed distribution, twice."""
        caller = sys._getframe(2).f_globals.get("__name__", "")
        added = [entry for entry in sys.path if entry not in self._path]
        if query or not caller.startswith(("_pytest.", "pluggy.")):
            return real(**query)
        return [*real(path=added), *self._distributions] if added else self._distributions

    def _ready_config(self, real: Any, args: Any = None, plugins: Any = None, **more: Any) -> Any:
        """Return the config in which the built-in plugins and their options are registered."""
        config = self._config
        self._config = None
        if config is None or _blocked_plugins(args or ()) != self._blocked:
            return real(args, plugins, **more)
        config.invocation_params = replace(
            config.invocation_params, args=tuple(args), plugins=plugins, dir=Path.cwd()
        )
        return config

    def _last_parser(self, real: Any, parser: Any) -> Any:
        """Reuse the argument parser, which pytest before 9 builds anew each time it parses."""
        key = (parser, internals.count_options(parser))
        if key not in self._parsers:
            self._parsers[key] = real(parser)
        return self._parsers[key]

    def _fixture_names(self, real: Any, holder: object) -> Any:
        """List only the fixtures of built-in plugins, since pytest examines every attribute."""
        kind = holder if isinstance(holder, ModuleType | type) else type(holder)
        module = kind.__name__ if isinstance(kind, ModuleType) else kind.__module__
        if not module.startswith(("_pytest.", "testrunner.worker.")):
            return real(holder)
        if kind not in self._fixtures:
            marker = internals.fixture_marker
            self._fixtures[kind] = [
                name for name in real(kind) if marker(getattr(kind, name, None))
            ]
        return self._fixtures[kind]


def _blocked_plugins(args: Sequence[str]) -> list[str]:
    """Return the value of each `-p` option."""
    return [
        second if first == "-p" else first[2:]
        for first, second in pairwise([*args, ""])
        if first.startswith("-p")
    ]


def _rehearse() -> None:
    """Run a session with nothing of the project's, so that pytest's lazy imports are done."""
    with tempfile.TemporaryDirectory() as directory:
        ini = Path(directory, "pytest.ini")
        ini.write_text("[pytest]\n")
        # pytest sets PYTEST_VERSION.
        unset = dict.fromkeys(("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_VERSION"))
        with changed({**unset, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}):
            pytest.main([directory, "-c", str(ini), "--noconftest", "-p", "no:faulthandler"])


class _Distribution:
    """An installed distribution whose metadata is read only once."""

    def __init__(self, real: importlib.metadata.Distribution) -> None:
        self._real = real
        self.entry_points = real.entry_points
        self.has_plugins = any(point.group == "pytest11" for point in self.entry_points)
        if self.has_plugins:
            self.files = real.files
            self.metadata = real.metadata

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _StartUpStopped(Exception):
    """Ends pytest's start-up before it loads any conftest."""


class _InstalledPluginsOnly:
    """Keeps the project's own plugins and conftest files out of the server."""

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        pluginmanager.import_plugin = lambda *args, **kwargs: None
        hooks = pluginmanager.hook
        hooks.pytest_load_initial_conftests = _Stopper(hooks.pytest_load_initial_conftests)


class _Stopper:
    """Stands in for a hook, and calls none of its implementations."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __call__(self, **kwargs: object) -> None:
        raise _StartUpStopped

    def __getattr__(self, name: str) -> Any:
        """pluggy goes through all hooks when a plugin is added or blocked."""
        return getattr(self._real, name)
