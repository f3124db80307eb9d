"""What the suite prints as its session starts, without the lines that the runner has itself."""

import sys

import pytest

from testrunner.support.log_text import tail
from testrunner.worker import pytest_internals as internals
from testrunner.worker import seeds
from testrunner.worker.options import Wrapper
from testrunner.worker.plugins import hooks_of_others


class HeaderPlugin:
    def __init__(self, log: str) -> None:
        self._log = log

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        config = session.config
        verbosity = config.getoption("verbose", 0)
        self._is_wanted = 0 <= verbosity < 2 and not config.getoption("no_header", False)
        if verbosity < 2:
            config.option.no_header = True
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        with internals.patched(terminal, "write_sep", lambda _: lambda *args, **kwargs: None):
            yield
        sys.stdout.flush()
        self._printed = tail(self._log)

    def read(self, config: pytest.Config) -> tuple[str, dict[str, str]]:
        """The text, and by hook its lines about seeds. Call once all conftests are loaded."""
        hooks = hooks_of_others(config, "pytest_report_header")
        headers = {name: seeds.header_of(config, hook) for name, hook in hooks.items()}
        shown = [self._printed, *(reversed(headers.values()) if self._is_wanted else ())]
        with_seeds = {name: text for name in headers if (text := seeds.seeds_in(headers[name]))}
        return "\n".join(filter(None, shown)), with_seeds
