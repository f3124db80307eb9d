"""All of pytest's private names that the runner uses. A test looks for each in pytest."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import StringIO
from operator import attrgetter
from pathlib import Path
from typing import Any

import _pytest._io
import _pytest.capture
import _pytest.config
import _pytest.fixtures
import _pytest.main
import _pytest.python
import _pytest.skipping
import pytest

# Parts of a session.
setup_state = attrgetter("_setupstate")  # The runner wraps its `addfinalizer`.
active_nodes = attrgetter("_setupstate.stack")  # By node, a tuple that begins with its finalizers.
# Parts of a config.
argument_parser = attrgetter("_parser.optparser")
conftests = attrgetter("pluginmanager._conftest_plugins")
option_parser = attrgetter("_parser")
temporary_paths = attrgetter("_tmp_path_factory")
# Parts of a test, and of a fixture's definition.
fixture_definitions = attrgetter("_fixtureinfo.name2fixturedefs")
own_fixtures = attrgetter("_fixtureinfo.argnames")
output_sections = attrgetter("_report_sections")
finalizers_of = attrgetter("_finalizers")

# Targets for `patched`. Not every version of pytest has the parser method and the scanners.
CAPTURE_FILE = (_pytest.capture, "TemporaryFile")
GET_CONFIG = (_pytest.config, "get_config")
GET_PARSER = (pytest.Parser, "_getparser")
SCANNERS = ((_pytest.main, "scandir"), (_pytest.python, "scandir"))

FIXTURE_DEFINITION = _pytest.fixtures.FixtureDef  # The runner wraps its `finish`.
fixtures_namespace = vars(_pytest.fixtures)
fixture_marker = _pytest.fixtures.getfixturemarker
xfail_of = _pytest.skipping.evaluate_xfail_marks
prepare_config = _pytest.config._prepareconfig


@contextmanager
def patched(owner: object, name: str, wrap: Callable[[Any], object]) -> Iterator[None]:
    """Replaces an attribute with `wrap(original)`, if this version of pytest has it."""
    if (original := getattr(owner, name, None)) is not None:
        setattr(owner, name, wrap(original))
    try:
        yield
    finally:
        if original is not None:
            setattr(owner, name, original)


def tear_down_until(session: pytest.Session, following: pytest.Item | None) -> None:
    session._setupstate.teardown_exact(following)


def imported_module(collector: pytest.Module) -> Any:
    """The collector's module, or None if it is not imported yet or its import has failed."""
    return vars(collector).get("_obj")


def forget_run(item: Any) -> None:
    """Lets an item be set up again. Items of other plugins have no request to reset."""
    if hasattr(item, "_initrequest"):
        item._initrequest()


def set_up_only(item: Any, fixtures: list[str]) -> None:
    """Until `forget_run`, the item's set-up takes no other fixtures than these."""
    if hasattr(item, "_initrequest"):
        item._initrequest()
        getattr(item, "instance", None)  # This makes it, and a unittest case's tear-down needs one.
        item._request._fillfixtures = lambda: list(map(item._request.getfixturevalue, fixtures))


def forget_output(item: Any) -> None:
    item._report_sections = []
    item.user_properties = []
    item.stash = pytest.Stash()


def forget_failed_subtests(config: pytest.Config) -> None:
    """From version 9 on, pytest counts failed subtests, and fails their test by that count."""
    if key := getattr(sys.modules.get("_pytest.subtests"), "failed_subtests_key", None):
        config.stash.get(key, {}).clear()


def parameter_scopes(item: Any) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "_arg2scope", {})


def count_options(parser: Any) -> int:
    return sum(len(group.options) for group in (*parser._groups, parser._anonymous))


def option_names(parser: Any) -> set[str]:
    groups = (*parser._groups, parser._anonymous)
    return {name for group in groups for option in group.options for name in option.names()}


def forget_stop(session: Any) -> None:
    """From version 8 on, pytest does not let `shouldstop` be unset."""
    name = "_shouldstop" if "_shouldstop" in vars(session) else "shouldstop"
    vars(session)[name] = False


def count_cleanups(config: Any) -> int:
    stack = getattr(config, "_cleanup_stack", None)
    return len(stack._exit_callbacks if stack else config._cleanup)


def stash_contents(owner: Any) -> dict[object, object]:
    return dict(owner.stash._storage)


def hide_progress(terminal: Any) -> None:
    terminal._show_progress_info = False


def silence(hook: Any, plugin: object) -> None:
    """Removes all of a plugin's implementations of a hook. By `specname` there may be several."""
    while any(each.plugin is plugin for each in hook.get_hookimpls()):
        hook._remove_plugin(plugin)


def divert(hook: Any, receive: Callable[..., object]) -> None:
    """Sends a hook's calls to `receive`, and to no plugin.

    The hook object itself stays, since nodes reach it through proxies.
    """
    for implementation in hook.get_hookimpls():
        silence(hook, implementation.plugin)
    hook._hookexec = lambda name, implementations, arguments, first: receive(**arguments)


def before_next_call(hook: Any, action: Callable[[], object]) -> None:
    """Runs `action` once, before the hook's next call and outside any of its wrappers.

    Plugins that the action registers take part in that call.
    """
    real = hook._hookexec

    def call(name: str, outdated: object, *rest: Any) -> Any:
        hook._hookexec = real
        action()
        return real(name, hook.get_hookimpls(), *rest)

    hook._hookexec = call


def has_made_temporary_paths(config: pytest.Config) -> bool:
    return config.pluginmanager.has_plugin("tmpdir") and bool(temporary_paths(config)._basetemp)


def move_temporary_paths(config: pytest.Config, path: str) -> None:
    config.option.basetemp = path
    if hasattr(config, "_tmp_path_factory"):
        factory = temporary_paths(config)
        factory._given_basetemp = Path(path)
        factory._basetemp = None


def raise_stray_errors(config: pytest.Config) -> None:
    """Raises what finalizers and threads have raised, in the versions of pytest that keep it."""
    for plugin, name in (
        ("unraisableexception", "collect_unraisable"),
        ("threadexception", "collect_thread_exception"),
    ):
        if config.pluginmanager.has_plugin(plugin):
            collect = getattr(sys.modules[f"_pytest.{plugin}"], name, None)
            if collect:
                collect(config)


class MainModule(pytest.Module):
    """Collects the running script, without importing its file again."""

    def _getobj(self) -> Any:
        return sys.modules["__main__"]


def traceback_text(report: Any) -> str:
    """Like `report.longreprtext`, but it keeps the indentation of the first line."""
    text = StringIO()
    writer = _pytest._io.TerminalWriter(text)
    writer.hasmarkup = False
    report.toterminal(writer)
    return text.getvalue().lstrip("\n").rstrip()
