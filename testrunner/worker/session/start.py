"""The start of a plain suite's session: its slots, its header and its seeds."""

import sys
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.protocol.from_worker import Rejected
from testrunner.protocol.with_session import SessionConfigured, SessionRules
from testrunner.support.log_text import tail
from testrunner.worker import pytest_internals as internals
from testrunner.worker.current import Current, Wrapper
from testrunner.worker.running.code_reader import PYTESTS_OWN
from testrunner.worker.session import plugin_seeds
from testrunner.worker.session.plugins import call_alone, hooks_of_others
from testrunner.worker.slots import distribution
from testrunner.worker.slots.roles import ControllerRole, WorkerRole

# pytest adds these attributes to its config and its session only later.
_LATER_ATTRIBUTES = {"args", "args_source", "items", "exitstatus", "workerinput", "workeroutput"}
_LIVE_LOG = "with log_cli, each file's live log is in the report's logs/; -s shows it here"


class StartPlugin:
    def __init__(self, current: Current, rules: SessionRules) -> None:
        self._current, self._rules, self._channel = current, rules, current.channel
        self.controller: ControllerRole | None = None
        self.worker: WorkerRole | None = None
        if rules.worker_number is not None:
            self.worker = WorkerRole(current, rules.worker_number)
        self._slots = 1
        self._dist = "load"

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        early_config.stash[PYTESTS_OWN] = {*vars(early_config), *_LATER_ATTRIBUTES}
        options = early_config.known_args_namespace
        if not self.worker and distribution.may_distribute(self._rules.slots, options):
            self.controller = ControllerRole(self._current, self._rules)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        self._parsed = {} if outcome.excinfo else dict(vars(outcome.get_result().option))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        if refusal := distribution.refusal(self._parsed):
            self._channel.send(Rejected(refusal))
            raise pytest.UsageError(refusal)
        self._slots, self._dist, notes = distribution.settle(
            config, self._parsed, self._rules.slots
        )
        for note in notes:
            self._channel.send(Notice(note))
        if self.controller:
            self.controller.begin(config, self._slots, self._dist)
        yield

    def pytest_plugin_registered(self, plugin: object) -> None:
        if isinstance(plugin, pytest.Session):
            plugin.config.stash[PYTESTS_OWN].update(vars(plugin))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Wrapper:
        """Keeps what the suite prints for the console, less the lines that the runner prints."""
        config = session.config
        verbosity = config.getoption("verbose", 0)
        self._shows_header = 0 <= verbosity < 2 and not config.getoption("no_header", False)
        if verbosity < 2:
            config.option.no_header = True
        terminal = config.pluginmanager.get_plugin("terminalreporter")
        with internals.patched(terminal, "write_sep", lambda _: lambda *args, **kwargs: None):
            yield
        sys.stdout.flush()
        self._printed = tail(self._current.start.log)
        if self.controller:
            self.controller.record_variables()

    def settle(self, config: pytest.Config) -> None:
        """Reports the slots, the header and the seeds. Call this once all conftests are loaded."""
        rules = self._rules
        handed = {}
        if self.controller:
            self.controller.set_up_nodes(config, self._parsed.get("testrunuid") or rules.slots.uid)
            handed = self.controller.nodes[0].workerinput
        pinned = plugin_seeds.as_options(config, self._parsed, handed)
        values = {word.partition("=")[2] for word in pinned}
        of_slots = self.controller.seeds if self.controller else {}
        hooks = reversed(hooks_of_others(config, "pytest_report_header").values())
        headers = [line for hook in hooks for line in _header_of(config, hook).splitlines()]
        seed_header = "\n".join(line for line in headers if "seed" in line.lower())
        if rules.seed_header not in (None, seed_header):
            self._current.seeds = seed_header
        if _has_live_log(config) and not self._current.start.has_terminal:
            self._channel.send(Notice(_LIVE_LOG))
        shown = [self._printed]
        if self._shows_header:
            shown += headers
        self._channel.send(
            SessionConfigured(
                slots=self._slots,
                are_slots_in_ini_file=bool(self._parsed.get("numprocesses")),
                is_distributed=bool(self.controller),
                dist=self._dist,
                header="\n".join(line for line in shown if line),
                seed_header=seed_header,
                pinned=tuple(pinned),
                seeds={name: seed for name, seed in of_slots.items() if str(seed) not in values},
            )
        )


def _header_of(config: pytest.Config, hook: Any) -> str:
    start = config.invocation_params.dir
    lines = call_alone(config, "pytest_report_header", hook, start_path=start, startdir=start) or ""
    return lines if isinstance(lines, str) else "\n".join(lines)


def _has_live_log(config: pytest.Config) -> bool:
    if not config.pluginmanager.has_plugin("logging"):
        return False
    return bool(config.getini("log_cli") or config.getoption("log_cli_level"))
