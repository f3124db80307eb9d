"""The plugin that watches a real pytest process, for `compare` or under a checkout's handler.

It records how each test ends. Where the user has asked for a job or a list of expected failures,
which pytest knows nothing of, it also leaves out what those leave out. It changes nothing else.
"""

import os
import shlex
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from testrunner.errors import MetadataError
from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result
from testrunner.model.units import Handler
from testrunner.protocol.from_worker import Collected, Finished, Halted, Started
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_session import Configured
from testrunner.selection import decide
from testrunner.support.codec import from_json
from testrunner.support.secrets import Secrets
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Wrapper
from testrunner.worker.devices import backend, likeness
from testrunner.worker.process.channel import Channel
from testrunner.worker.process.lifetime import die_with_parent
from testrunner.worker.running import combining
from testrunner.worker.selection.identity import is_named, without_secrets
from testrunner.worker.selection.listed import ListedFailures
from testrunner.worker.selection.traits import TraitReader
from testrunner.worker.session import shared_options
from testrunner.worker.session.secret_variables import SecretsPlugin

_NUMPROCESSES = "--numprocesses"


def addopts_for(assignment: Assignment, handler: Handler) -> str:
    """The text to append to `PYTEST_ADDOPTS`, which reaches any pytest that the handler starts."""
    ours = ["-p", __name__, f"--testrunner-assignment={assignment.workplace.assignment}"]
    return " " + shlex.join([*ours, *handler.pytest_args])


def pytest_addoption(parser: pytest.Parser) -> None:
    # This is an option, since a pytest that a test starts would inherit a variable.
    parser.addoption("--testrunner-assignment", help="for the test runner's `compare`")


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Wrapper:
    die_with_parent()
    path = early_config.known_args_namespace.testrunner_assignment
    assignment = from_json(Assignment, Path(path).read_bytes())
    channel = Channel(assignment.workplace.channel)
    for plugin in (_Observer(assignment, channel), SecretsPlugin(channel)):
        early_config.pluginmanager.register(plugin)
    if assignment.job.like and assignment.job.device_type:
        likeness.borrow(assignment.job.device_type, assignment.job.like)
    backend.load(assignment.startup.backend_module)
    yield
    # Without xdist, only the runner has this option.
    if _NUMPROCESSES not in internals.option_names(parser):
        args[:] = [arg for arg in args if not arg.startswith(f"{_NUMPROCESSES}=")]
    if assignment.startup.session:
        args += shared_options.forwarded(parser, assignment.startup.session.search, args)[0]


class _Observer:
    """Reports each test's outcome.

    Its ids begin with the file's whole path, since the runner may have another rootdir.
    """

    def __init__(self, assignment: Assignment, channel: Channel) -> None:
        self._assignment, self._channel = assignment, channel
        self._listed = ListedFailures(assignment)
        self._ids: dict[pytest.Item, str] = {}
        self._secrets = Secrets({})
        self._names: Counter[str] = Counter()
        self._reports: list[pytest.TestReport] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        inifile = str(config.inipath) if config.inipath else None
        self._channel.send(Configured(str(config.rootpath), inifile))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        # Show a sign of life, since a whole suite may take long to import.
        self._channel.write(b"\n")
        is_module = isinstance(collector, pytest.Module)
        if is_module and (reason := self._listed.why_not_import(collector.nodeid)):
            vars(collector)["collect"] = partial(pytest.skip, reason, allow_module_level=True)
        outcome = yield
        if not outcome.excinfo and outcome.get_result().failed:
            self._channel.send(Finished(Result(str(collector.path), Outcome.FAILED)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        self._secrets.learn(os.environ)
        for item in items:  # Fix the ids before any plugin renames or reorders the tests.
            self._id_of(item)
        yield
        done = set(self._assignment.unit.avoided)
        items[:] = [item for item in self._in_job(items) if self._id_of(item) not in done]
        items[:] = filter(self._is_asked_for, items)
        self._listed.mark_skips(items)

    def _is_asked_for(self, item: pytest.Item) -> bool:
        unit = self._assignment.unit
        if not (handler := unit.launch.handler):
            return True
        test_id = handler.id_for(unit.file, self._id_of(item))
        if unit.tests is not None:
            return test_id in unit.tests
        return is_named(test_id, unit)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        handler = self._assignment.unit.launch.handler
        if handler and not session.config.option.collectonly:
            # A pytest that a test starts is not one of the handler's.
            ours = addopts_for(self._assignment, handler)
            os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "").replace(ours, "")
        self._channel.send(Collected(tuple(map(self._id_of, session.items))))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self._reports = []
        self._channel.send(Started(self._id_of(item), 0))
        outcome = yield
        result = combining.combine(self._id_of(item), self._reports, 0.0)
        if not outcome.excinfo or result.outcome.is_failure:
            self._channel.send(Finished(result))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports = combining.with_report(self._reports, report)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if isinstance(error := excinfo.value, pytest.exit.Exception):
            self._channel.send(Halted(str(error.msg), is_failure=error.returncode != 0))

    def _id_of(self, item: pytest.Item) -> str:
        if item not in self._ids:
            name = without_secrets(f"{item.path}::{TestId.parse(item.nodeid).name}", self._secrets)
            self._names[name] += 1
            count = self._names[name]
            self._ids[item] = name if count == 1 else f"{name}[#{count}]"
        return self._ids[item]

    def _in_job(self, items: list[pytest.Item]) -> list[pytest.Item]:
        job = self._assignment.job
        if not (job.device or job.hardware or job.frequencies):
            return items
        reader = TraitReader(self._assignment.selection.slow_tests, self._assignment.conventions)
        chosen = []
        for item in items:
            try:
                is_left_out = decide(job, reader.traits(item)).left_out is not None
            except MetadataError:
                is_left_out = False  # The runner's side reports it.
            if not is_left_out:
                chosen.append(item)
        return chosen
