"""Has pytest find the test files without importing them.

Only pytest knows all that decides this: ini settings, `collect_ignore`, and plugins that collect
other kinds of file. It also settles which arguments are paths, and rejects a wrong one once.
"""

import glob
import os
from typing import Any

import pytest

from testrunner.protocol import Configured, Outside, Search, Surveyed
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper
from testrunner.worker.results import skip_reason


class SurveyPlugin:
    def __init__(self, search: Search, channel: Channel) -> None:
        self._search = search
        self._channel = channel
        self._defaults = list(search.defaults)
        self._surroundings = search.surroundings
        self._is_looking_around = False
        self._choices: dict[str, tuple[str, ...]] = {}
        self._files: dict[str, None] = {}
        self._skipped: dict[str, str] = {}
        self._paths: list[str] = []
        self._option_directories: list[str] = []
        self._options: dict[str, Any] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        options = early_config.known_args_namespace
        inifile = str(early_config.inipath) if early_config.inipath else None
        confcutdir = options.confcutdir and os.path.abspath(options.confcutdir)
        self._channel.send(Configured(str(early_config.rootpath), inifile, confcutdir))
        if self._search.prefers_testpaths:
            testpaths = _testpaths(early_config)
            self._defaults = testpaths or self._defaults
            self._surroundings = "" if testpaths else self._surroundings
        if not self._search.targets:
            options.file_or_dir = [*options.file_or_dir, *self._defaults]
        yield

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
        self._option_directories = [
            os.path.dirname(name)
            for name, plugin in config.pluginmanager.list_name_plugin()
            if name.endswith("conftest.py") and hasattr(plugin, "pytest_addoption")
        ]
        self._paths = list(config.option.file_or_dir)
        for path in self._search.arguments:
            self._paths.remove(path)
        named = [*self._search.targets, *(path.partition("::")[0] for path in self._paths)]
        self._surroundings = "" if named else self._surroundings
        config.args = named if named and not self._search.needs_all else named + self._defaults

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        is_file = isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package)
        # pytest takes `requirements/test.txt` for doctests, so a text has to show that it has any.
        is_text = is_file and self._is_looking_around and collector.path.suffix != ".py"
        if is_file and not is_text:
            self._files[str(collector.path)] = None
            collector.collect = list  # type: ignore[method-assign]
        outcome = yield
        if outcome.excinfo:
            return
        report = outcome.get_result()
        if report.skipped:
            self._skipped[str(collector.path)] = skip_reason(report)
        elif report.failed or (is_text and report.result):
            # Its worker meets the same trouble, and reports it as the failure that it is.
            is_session = isinstance(collector, pytest.Session)
            broken = collector.config.args if is_session else [str(collector.path)]
            self._files.update(dict.fromkeys(map(os.path.abspath, broken)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session) -> Wrapper:
        if self._is_looking_around:
            self._channel.send(Outside(tuple(filter(os.path.isfile, self._files))))
            _leave(session.config)
        options = self._options
        self._channel.send(
            Surveyed(
                paths=tuple(self._paths),
                files=tuple(self._files),
                skipped=self._skipped,
                option_directories=tuple(self._option_directories),
                max_failures=options.get("maxfail") or 0,
                junit_xml=options.get("xmlpath"),
                last_failed=bool(options.get("lf")),
                choices=self._choices,
            )
        )
        if self._surroundings:
            self._is_looking_around = True
            session.perform_collect([self._surroundings])
        # The project's hooks would be puzzled by a suite with no tests.
        _leave(session.config)
        yield


def _leave(config: pytest.Config) -> None:
    # The terminal would format a traceback, which takes longer than most surveys.
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        internals.silence(config.hook.pytest_keyboard_interrupt, terminal)
    pytest.exit("surveyed", returncode=0)


def _testpaths(config: pytest.Config) -> list[str]:
    root = glob.escape(str(config.rootpath))
    patterns = (os.path.join(root, pattern) for pattern in config.getini("testpaths"))
    return [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]
