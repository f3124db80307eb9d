"""Has pytest find the test files without importing them.

Only pytest knows all that decides this: ini settings, `collect_ignore`, and plugins that collect
other kinds of file. It also settles which arguments are paths, and rejects a wrong one once.
"""

import glob
import os
from typing import Any

import pytest

from testrunner.protocol import Assignment, Configured, Surveyed
from testrunner.worker.channel import Channel
from testrunner.worker.options import Wrapper


class SurveyPlugin:
    def __init__(self, assignment: Assignment, channel: Channel) -> None:
        self._assignment = assignment
        self._channel = channel
        self._files: dict[str, None] = {}
        self._paths: list[str] = []
        self._options: dict[str, Any] = {}

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        inifile = str(early_config.inipath) if early_config.inipath else None
        confcutdir = early_config.known_args_namespace.confcutdir
        confcutdir = confcutdir and os.path.abspath(confcutdir)
        self._channel.send(Configured(str(early_config.rootpath), inifile, confcutdir))
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        if outcome.excinfo:
            return
        config = outcome.get_result()
        self._options = dict(vars(config.option))
        # Our own paths are on the command line too, so that their conftest is loaded.
        ours = list(self._assignment.survey_paths)
        self._paths = list(config.option.file_or_dir)
        for path in ours:
            self._paths.remove(path)
        searched = self._paths + ours
        if not self._assignment.has_targets:
            searched = self._paths or self._testpaths(config) or ours
        config.args = [path.partition("::")[0] for path in searched]

    def _testpaths(self, config: pytest.Config) -> list[str]:
        if not self._assignment.use_testpaths:
            return []
        root = glob.escape(str(config.rootpath))
        patterns = (os.path.join(root, pattern) for pattern in config.getini("testpaths"))
        return [path for pattern in patterns for path in sorted(glob.glob(pattern, recursive=True))]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if isinstance(collector, pytest.File) and not isinstance(collector, pytest.Package):
            self._files[str(collector.path)] = None
            collector.collect = list  # type: ignore[method-assign]
        outcome = yield
        if outcome.excinfo is None and not outcome.get_result().passed:
            # Its worker meets the same trouble, and reports it as the failure that it is.
            is_session = isinstance(collector, pytest.Session)
            broken = collector.config.args if is_session else [str(collector.path)]
            self._files.update(dict.fromkeys(map(os.path.abspath, broken)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Wrapper:
        options = self._options
        self._channel.send(
            Surveyed(
                paths=tuple(self._paths),
                files=tuple(self._files),
                max_failures=options.get("maxfail") or 0,
                junit_xml=options.get("xmlpath"),
                last_failed=bool(options.get("lf")),
                coverage=bool(options.get("cov_source")) and not options.get("no_cov"),
            )
        )
        # The project's hooks would be puzzled by a suite with no tests.
        pytest.exit("surveyed", returncode=0)
        yield
