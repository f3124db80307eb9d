"""Finds what a worker's fork holds that later files, or the session's end, would see under pytest.

The fork is looked at twice: as it begins, and when its file is over. When in doubt it counts as
holding something, since to keep it only gives pytest's own behaviour.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import pytest

from testrunner.state.objects.outlines import outline
from testrunner.state.owners import Owners, file_of, namespace_of
from testrunner.support.records import frozen
from testrunner.worker import pytest_internals as internals
from testrunner.worker.reset import teardowns
from testrunner.worker.reset.state_plugin import StatePlugin
from testrunner.worker.running.code_reader import PYTESTS_OWN, CodeReader, Values
from testrunner.worker.session import plugins

_END_HOOKS = "what a hook reads at the session's end"
_TEAR_DOWNS = "what a wider tear-down reads"
_MEASURING = ("pytest_cov.",)  # What these plugins have gathered is saved when a fork ends.
_DURING_A_TEST = (
    "pytest_runtest_protocol", "pytest_runtest_setup", "pytest_fixture_setup",
    "pytest_runtest_call", "pytest_pyfunc_call", "pytest_runtest_teardown",
    "pytest_fixture_post_finalizer", "pytest_runtest_makereport", "pytest_exception_interact",
)  # fmt: skip
# pytest gives these attributes to every test.
_OF_ANY_TEST = ("config", "session", "parent", "stash", "location", "funcargs", "keywords")


@frozen
class Held:
    reason: str = ""  # Why the fork is to be kept. It is empty if the fork holds nothing.
    is_read_by_hooks: bool = False  # Hooks at the session's end read it, and get no report of it.
    is_read_by_tear_downs: bool = False  # The tear-downs of wider fixtures read it.
    has_left_state: bool = False  # Other state is left, which only a test relying on it would miss.


class Holdings:
    def __init__(
        self,
        state: StatePlugin,
        items: Sequence[pytest.Item],
        has_more: bool = False,
        is_in_slot: bool = False,
    ) -> None:
        """`has_more` says that the file has further tests, which a later worker runs.

        `is_in_slot` says that the fork may go on in a slot. Plugins that know xdist pass their own
        data on from there.
        """
        self._is_in_slot = is_in_slot
        self._state = state
        self._items = items
        self._has_more = has_more
        self._session = items[0].session
        self._config = items[0].config
        self._fixtures = self._suites_fixtures()
        self._waiting = len(self._tear_downs())
        self._names: set[str] = set()  # The names in the code of the hooks at the session's end.
        self._before = dict(self._outlines())
        self._sizes = self._projects_sizes()

    @property
    def new_fixtures(self) -> list[Any]:
        """The fixtures that outlast the file, and that the parent has not set up."""
        return [fixture for fixture in self._suites_fixtures() if fixture not in self._fixtures]

    def compare(self) -> Held:
        after = dict(self._outlines())
        tear_downs = self._tear_downs()
        changed = [name for name in after if after[name] != self._before.get(name)]
        used = {name for item in self._items for name in getattr(item, "fixturenames", ())}
        reasons = [f"it has set up the fixture {each.argname}" for each in self.new_fixtures]
        reasons += [f"it has changed {name}" for name in changed]
        reasons += [
            f"it may have changed the fixture {fixture.argname}"
            for fixture in self._fixtures
            if fixture.argname in used and after[_name_of(fixture)][1]
        ]
        if len(tear_downs) > self._waiting:
            reasons.append("it has added a finalizer to the session")
        leaked = sorted(self._state.leaked)
        if leaked and (tear_downs or self._names):
            reasons.append(f"the session's end may check {leaked[0]}")
        if after[_END_HOOKS][1] or after[_TEAR_DOWNS][1]:
            reasons.append("the session's end reads objects that cannot be compared")
        is_leak_named = any(_last_word(state) in self._names for state in leaked)
        is_torn_down = _TEAR_DOWNS in changed or bool(tear_downs and leaked)
        return Held(
            reason=reasons[0] if reasons else "",
            is_read_by_hooks=_END_HOOKS in changed or is_leak_named,
            is_read_by_tear_downs=is_torn_down,
            has_left_state=self._state.has_left_objects or self._sizes != self._projects_sizes(),
        )

    def _projects_sizes(self) -> list[int]:
        return list(map(len, self._state.projects_containers))

    def _suites_fixtures(self) -> list[Any]:
        """Return the live wide fixtures except pytest's own, which are made again at no cost."""
        fixtures = self._state.wide_fixtures
        return [each for each in fixtures if not str(each.func.__module__).startswith("_pytest.")]

    def _tear_downs(self) -> list[Any]:
        return teardowns.pending(self._session, self._state.wide_fixtures)

    def _outlines(self) -> Iterator[tuple[str, tuple[list[Any], bool]]]:
        for name, roots in self._roots():
            yield name, outline(roots, self._state.tracker.owners)

    def _roots(self) -> Iterator[tuple[str, list[Any]]]:
        config = self._config
        session = self._session
        for fixture in self._fixtures:
            yield _name_of(fixture), [fixture.cached_result[0]] if fixture.cached_result else []
        for plugin in filter(_may_gather, config.pluginmanager.get_plugins()):
            name = file_of(plugin) or f"the plugin {type(plugin).__qualname__}"
            yield name, self._values_of(plugin)
        if self._has_more and (module := self._items[0].getparent(pytest.Module)):
            yield "what its later tests may use", self._values_of(internals.imported_module(module))
        known = config.stash.get(PYTESTS_OWN, set())
        attributes = (*vars(config).items(), *vars(session).items())
        added = [value for name, value in attributes if name not in known]
        counts = (internals.count_cleanups(config), len(config.pluginmanager.get_plugins()))
        yield "pytest's config or session", [*added, vars(config.option), *counts, *_junit(config)]
        owners = self._state.tracker.owners
        yield "what a hook gathers from reports", [*_read_on_reports(session, owners).values()]
        tear_downs = self._tear_downs()
        reader = CodeReader(owners, session)
        yield _TEAR_DOWNS, [*tear_downs, *reader.read_by(tear_downs).values()]
        yield _END_HOOKS, self._read_at_the_end()

    def _values_of(self, owner: object) -> list[Any]:
        """Return a module's or a plugin's values.

        A function's globals are left out, or every cache of the project's would count.
        """
        names = namespace_of(owner).items()
        values = [value for name, value in names if not str(name).startswith(("__", "@py"))]
        keys = [value for value in values if type(value) is pytest.StashKey]
        if keys:
            for stash in map(internals.stash_contents, (self._config, self._session)):
                values += [stash.get(key) for key in keys]
        return [v for v in values if type(v) is not FunctionType or v.__closure__ or v.__defaults__]

    def _read_at_the_end(self) -> list[Any]:
        config = self._config
        hooks = (hook for hook in plugins.end_hooks(config).values() if _may_gather(hook.plugin))
        if self._is_in_slot:
            hooks = (hook for hook in hooks if not plugins.knows_xdist(config, hook))
        functions = (hook.function for hook in hooks)
        roots, self._names = read_at_the_end(functions, self._items, self._state.tracker.owners)
        return roots


def read_at_the_end(
    hooks: Iterable[Any], items: Sequence[pytest.Item], owners: Owners
) -> tuple[list[Any], set[str]]:
    """Return the values that these hook functions may read, and the names in their code.

    What hooks gather from reports alone is left out, since the session gets those in any case.
    """
    session = items[0].session
    reader = CodeReader(owners, session)
    read = reader.read_by(hooks)
    reported = read.keys() & _read_on_reports(session, owners).keys()
    if reported and plugins.hooks_of_the_project(session.config, plugins.ON_REPORTS):
        reported -= _read_during_tests(items, owners).keys()
    roots = [value for place, value in read.items() if place not in reported]
    if "items" in reader.names:
        for item in items:
            own = reader.names.intersection(vars(item)).difference(_OF_ANY_TEST)
            stash = internals.stash_contents(item)
            roots += [vars(item)[name] for name in sorted(own)]
            roots += [stash[key] for key in reader.keys if key in stash]
    return roots, reader.names


def _read_on_reports(session: pytest.Session, owners: Owners) -> Values:
    on_reports = (plugins.hooks_of_others(session.config, name) for name in plugins.ON_REPORTS)
    hooks = (hook for each in on_reports for hook in each.values() if _may_gather(hook.plugin))
    return CodeReader(owners, session).read_by(hook.function for hook in hooks)


def _read_during_tests(items: Sequence[pytest.Item], owners: Owners) -> Values:
    """Return the values that the project's hooks, fixtures and test files may use for the tests."""
    hooks = plugins.hooks_of_the_project(items[0].config, _DURING_A_TEST).values()
    functions = [hook.function for hook in hooks]
    scopes: list[Any] = []
    for item in items:
        if isinstance(item, pytest.Function) and item.module:
            scopes += [item.module, *(item.cls.__mro__ if item.cls else ())]
            for fixtures in internals.fixture_definitions(item).values():
                functions += [fixture.func for fixture in fixtures]
    for scope in dict.fromkeys(scopes):
        functions += [value for value in vars(scope).values() if type(value) is FunctionType]
    own = filter(owners.is_own, dict.fromkeys(functions))
    return CodeReader(owners, items[0].session).read_by(own)


def _name_of(fixture: Any) -> str:
    return f"the fixture {fixture.argname}" + (f" of {fixture.baseid}" if fixture.baseid else "")


def _may_gather(plugin: object) -> bool:
    module = plugin.__name__ if isinstance(plugin, ModuleType) else type(plugin).__module__
    return not (plugins.is_quiet(module) or module.startswith(_MEASURING))


def _junit(config: pytest.Config) -> list[Any]:
    """Count what tests have added to pytest's own JUnit report through its fixtures."""
    found = (p for p in config.pluginmanager.get_plugins() if type(p).__name__ == "LogXML")
    return [len(each) for xml in found for each in (xml.global_properties, xml.node_reporters)]


def _last_word(state: str) -> str:
    return str(re.findall(r"\w+", f"state {state}")[-1])
