"""Doing once, in the fork server, the part of pytest's start-up that is the same for all files."""

import importlib.metadata
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from _pytest.config import _prepareconfig

_plugin_distributions: list[Any] | None = None


class _Distribution:
    """An installed distribution whose metadata is read only once."""

    def __init__(self, real: importlib.metadata.Distribution) -> None:
        self._real = real
        self.entry_points = real.entry_points

    @cached_property
    def files(self) -> Any:
        return self._real.files

    @cached_property
    def metadata(self) -> Any:
        return self._real.metadata

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _Enough(Exception):
    pass


class _InstalledPluginsOnly:
    """Keeps the project's own plugins and conftest files out of the server."""

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        pluginmanager.import_plugin = lambda *args, **kwargs: None
        pluginmanager.hook.pytest_load_initial_conftests = self._stop

    def _stop(self, **kwargs: object) -> None:
        raise _Enough


def load_plugins(args: Sequence[str]) -> None:
    """Import the plugins that pytest would load for `args`, through pytest itself.

    Importing them any other way would skip their assertion rewriting, and pytest warns of that.
    """
    global _plugin_distributions
    distributions = map(_Distribution, importlib.metadata.distributions())
    _plugin_distributions = [
        distribution
        for distribution in distributions
        if any(point.group == "pytest11" for point in distribution.entry_points)
    ]
    # Any failure comes again in the worker, which reports it.
    with suppress(Exception), known_distributions():
        _prepareconfig(list(args), [_InstalledPluginsOnly()])
    for distribution in _plugin_distributions:
        distribution.metadata  # noqa: B018 - pytest's header names each plugin.


@contextmanager
def known_distributions() -> Iterator[None]:
    """Spare pytest its scans of every installed distribution."""
    real = importlib.metadata.distributions
    path = list(sys.path)

    def distributions(**query: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        from_pytest = caller.startswith(("_pytest.", "pluggy."))
        if _plugin_distributions is None or query or not from_pytest or sys.path != path:
            return real(**query)
        return _plugin_distributions

    importlib.metadata.distributions = distributions
    try:
        yield
    finally:
        importlib.metadata.distributions = real
