"""Has pytest find the test files without importing them.

Only pytest knows all that decides this: ini settings, `collect_ignore`, and plugins that collect
other kinds of file. It also settles which arguments are paths, and rejects a wrong one once.
"""

import glob
import os
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import pytest

from testrunner.protocol.from_worker import Problem, Rejected
from testrunner.protocol.with_lead import Configured, Conftests, Search, Surveyed
from testrunner.worker import adapters
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.lead import clashes
from testrunner.worker.options import Wrapper
from testrunner.worker.results import skip_reason
from testrunner.worker.uses import USES

# pytest calls a conftest's own hooks of these kinds only for what is in its directory.
_OF_ONE_DIRECTORY = (
    "pytest_collect_", "pytest_collectstart", "pytest_fixture_", "pytest_generate_tests",
    "pytest_ignore_collect", "pytest_itemcollected", "pytest_pycollect_", "pytest_pyfunc_call",
    "pytest_runtest_call", "pytest_runtest_log", "pytest_runtest_makereport",
    "pytest_runtest_setup", "pytest_runtest_teardown",
)  # fmt: skip


class SurveyPlugin:
    def __init__(self, search: Search, channel: Channel, goes_on: bool) -> None:
        self._goes_on = goes_on
        self._search = search
        self._channel = channel
        self._chosen: list[str] = []
        self._lookups = list(search.lookups)
        self._choices: dict[str, tuple[str, ...]] = {}
        self._files: dict[str, None] = {}
        self._skipped: dict[str, str] = {}
        self._paths: list[str] = []
        self._initial: list[str] = []
        self._forwarded: list[str] = []
        self._options: dict[str, Any] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Wrapper:
        options = early_config.known_args_namespace
        inifile = str(early_config.inipath) if early_config.inipath else None
        confcutdir = options.confcutdir and os.path.abspath(options.confcutdir)
        self._channel.send(Configured(str(early_config.rootpath), inifile, confcutdir))
        if self._lookups and not self._search.root:
            self._lookups = _testpaths(early_config) or self._lookups
        outcome = yield
        if not outcome.excinfo:
            self._initial = _far_reaching(early_config)
            self._forwarded, self._refusal = clashes.forwarded(parser, self._search, args)
            args += self._forwarded
            if self._refusal:
                self._channel.send(Rejected(self._refusal))

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int | None:
        return pytest.ExitCode.USAGE_ERROR if self._refusal else None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            return
        config = outcome.get_result()
        self._options = dict(vars(config.option))
        self._choices = {
            name: tuple(map(str, action.choices))
            for name, action in internals.argument_parser(config)._option_string_actions.items()
            if isinstance(action.choices, list | tuple | set)
        }
        self._paths = list(config.option.file_or_dir)
        for path in self._search.arguments:
            self._paths.remove(path)
        named = [*self._search.targets, *(path.partition("::")[0] for path in self._paths)]
        self._chosen = named or list(config.args)
        config.args = list(dict.fromkeys([*self._chosen, *self._lookups]))
        # Plugins tell by this what the user has asked for.
        config.option.file_or_dir = [*self._search.typed, *self._paths]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        if is_file:
            self._files[str(collector.path)] = None
            collector.collect = list  # type: ignore[method-assign]
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report.skipped:
            self._skipped[str(collector.path)] = skip_reason(report)
        elif report.failed:
            # Its worker meets the same trouble, and reports it as the failure that it is.
            is_session = isinstance(collector, pytest.Session)
            broken = collector.config.args if is_session else [str(collector.path)]
            self._files.update(dict.fromkeys(map(os.path.abspath, broken)))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_collection(self, session: pytest.Session) -> Wrapper:
        hook = session.config.pluginmanager.hook
        with ExitStack() as unheard:
            # The project's hooks would be puzzled by a suite with no tests.
            for caller in (hook.pytest_collection_modifyitems, hook.pytest_collection_finish):
                unheard.enter_context(internals.diverting(caller, lambda **_: []))
            unheard.enter_context(internals.diverting(hook.pytest_collectreport, self._hear))
            outcome = yield
            if not outcome.excinfo:
                USES.note()
                self._channel.send(self._found(session.config))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not self._goes_on:
            leave(session.config, "surveyed")

    def _hear(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._channel.send(Problem(report.longreprtext))

    def _found(self, config: pytest.Config) -> Surveyed:
        options, later = self._options, _far_reaching(config)[len(self._initial) :]
        theirs = internals.option_names(internals.option_parser(config))
        steps = config.getoption("stepwise", False) and 1 + config.getoption("stepwise_skip")
        return Surveyed(
            paths=tuple(self._paths),
            chosen=tuple(map(os.path.abspath, self._chosen)),
            files=tuple(self._files),
            skipped=dict(self._skipped),
            conftests=Conftests(tuple(self._initial), tuple(later)),
            max_failures=steps or options.get("maxfail") or 0,
            junit_xml=options.get("xmlpath"),
            last_failed=bool(options.get("lf")),
            none_unless_failed=options.get("last_failed_no_failures") == "none",
            clears_cache=bool(options.get("cacheclear")),
            arrangers=adapters.arrangers(config),
            clashes=tuple(theirs.intersection(self._search.own_options)),
            forwarded=tuple(self._forwarded),
            choices=self._choices,
        )


def _far_reaching(config: pytest.Config) -> list[str]:
    """The conftests, in the order of loading, that have hooks for tests of other directories."""
    conftests = internals.conftests(config)
    return [
        plugin.__file__
        for _, plugin in config.pluginmanager.list_name_plugin()
        if isinstance(plugin, ModuleType) and plugin in conftests and plugin.__file__
        if any(n.startswith("pytest_") and not n.startswith(_OF_ONE_DIRECTORY) for n in dir(plugin))
    ]


def leave(config: pytest.Config, reason: str) -> None:
    # The terminal would format a traceback, which takes longer than most surveys.
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        internals.silence(config.hook.pytest_keyboard_interrupt, terminal)
    pytest.exit(reason, returncode=0)


def _testpaths(config: pytest.Config) -> list[str]:
    root = glob.escape(str(config.rootpath))
    patterns = (os.path.join(root, pattern) for pattern in config.getini("testpaths"))
    return [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
