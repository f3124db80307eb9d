"""Tells the controller of secrets that the suite puts into the environment, as from a `.env`."""

from os import environ

import pytest

from testrunner.protocol.from_worker import SecretsSet
from testrunner.support.secrets import secrets_in
from testrunner.worker.current import Wrapper
from testrunner.worker.process.channel import Channel


class SecretsPlugin:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._sent: dict[str, str] = {}

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        yield
        self._send_if_changed()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        yield
        if not isinstance(collector, pytest.Class):
            self._send_if_changed()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Wrapper:
        yield
        if request.scope != "function":
            self._send_if_changed()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[object]) -> None:
        if call.excinfo:
            self._send_if_changed()

    def _send_if_changed(self) -> None:
        if (found := secrets_in(environ)) != self._sent:
            self._sent = found
            self._channel.send(SecretsSet(found))
