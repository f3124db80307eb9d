"""Lives as long as the run: hands workers their input, hears their reports, and ends once."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from testrunner.events import Notice
from testrunner.protocol import from_worker, with_lead
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_lead import Conclude, Invoked, Leading, Led, Order, Replay
from testrunner.support.codec import from_line
from testrunner.support.environment import difference
from testrunner.support.log_text import size_of
from testrunner.worker import adapters, relay, seeds, xdist
from testrunner.worker import pytest_internals as internals
from testrunner.worker.channel import Channel
from testrunner.worker.gates import AT_THE_END, ON_REPORTS
from testrunner.worker.lead import distribution
from testrunner.worker.lead.header import HeaderPlugin
from testrunner.worker.lead.nodes import Nodes
from testrunner.worker.lead.replay import Replayer, made_up
from testrunner.worker.lead.survey import leave
from testrunner.worker.options import Wrapper
from testrunner.worker.plugins import has_foreign_hooks, own_file

_POLL_SECONDS = 0.01
_USUAL_REPORT = "fE"  # pytest's default for `-r`, which would only repeat the runner's own list.
# The runner prints these parts itself.
_UNWANTED = ("summary_errors", "summary_failures", "summary_stats")


class LeadPlugin:
    def __init__(self, assignment: Assignment, leading: Leading, channel: Channel) -> None:
        self._log, self._leading, self._channel = assignment.log, leading, channel
        self._header = HeaderPlugin(assignment.log)
        self._own_warnings: list[Any] = []
        self._collected: set[str] = set()
        self._has_isolated = False
        for name in xdist.VARIABLES:
            os.environ.pop(name, None)

    def resign(self, config: pytest.Config) -> None:
        """In a fork of its start, which becomes a worker."""
        config.pluginmanager.unregister(self._header)
        config.pluginmanager.unregister(name="dsession")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Wrapper:
        self._anchors = tuple(map(str, early_config.known_args_namespace.file_or_dir))
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Wrapper:
        outcome = yield
        self._parsed = {} if outcome.excinfo else dict(vars(outcome.get_result().option))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        if refusal := distribution.refusal(self._parsed) or adapters.refusal_to_lead(config):
            self._channel.send(from_worker.Rejected(refusal))
            raise pytest.UsageError(refusal)
        self._channel.send(with_lead.Listening(is_idle=False))
        self._environment = dict(os.environ)
        self._invoked = Invoked(self._anchors, (*config.args,), (*config.option.file_or_dir,))
        self._slots, self._dist, notes = distribution.settle(config, self._parsed, self._leading)
        for note in notes:
            self._channel.send(Notice(note))
        xdist.stand_in(config)
        config.pluginmanager.set_blocked("nfplugin")  # It would know of no test.
        if self._leading.is_replacement or not self._leading.is_reporting:
            # Only the start of a run may empty these.
            config.option.cacheclear, config.option.basetemp = False, None
        config.pluginmanager.register(self._header)
        # Once xdist has seen that it is not to start any worker itself.
        config.pluginmanager.register(_Controller(self._slots, self._dist), "dsession")
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Wrapper:
        yield
        self._variables = difference(self._environment, dict(os.environ))

    def pytest_warning_recorded(self, warning_message: Any) -> None:
        self._own_warnings.append(warning_message)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        nodes, replayer = self._seat(session.config), Replayer(session)
        for warning in self._own_warnings:
            replayer.know_warning(warning)
        internals.silence(session.config.hook.pytest_warning_recorded, self)
        for order in self._orders():
            if isinstance(order, Replay):
                self._replay(order, session.config, nodes, replayer)
            else:
                self._conclude(order, session, nodes, replayer)
                break
        return True

    def _seat(self, config: pytest.Config) -> Nodes:
        leading = self._leading
        nodes = Nodes(config, self._slots, self._parsed.get("testrunuid") or leading.uid)
        vars(config.pluginmanager.get_plugin("dsession"))["nodemanager"] = nodes.manager
        environment = dict(os.environ)
        nodes.set_up()
        variables = {**self._variables, **difference(environment, dict(os.environ))}
        pinned, handed = seeds.chosen(config, self._parsed, nodes.slots[0].workerinput)
        handed.update((name, seed) for name, seed in leading.seeds.items() if name in handed)
        # A retry has to draw the same numbers in any slot.
        inputs = [{**node.workerinput, **handed} for node in nodes.slots]
        Path(draft := f"{leading.desk.inputs}.new").write_bytes(relay.encoded(inputs))
        os.replace(draft, leading.desk.inputs)

        header, with_seeds = self._header.read(config)
        as_options = {word.partition("=")[2] for word in pinned}
        has_paths = config.pluginmanager.has_plugin("tmpdir")
        basetemp = str(internals.temporary_paths(config).getbasetemp()) if has_paths else ""
        self._channel.send(
            with_lead.Seated(
                led=Led(
                    leading.desk,
                    basetemp,
                    _wants_passes(config),
                    with_seeds,
                    variables,
                    self._invoked,
                ),
                slots=self._slots,
                dist=self._dist,
                header=header,
                pinned=tuple(pinned),
                seeds={name: seed for name, seed in handed.items() if str(seed) not in as_options},
                are_slots_asked_for=bool(self._parsed.get("numprocesses")),
                measured=adapters.measured_by_coverage(config),
            )
        )
        return nodes

    def _orders(self) -> Iterator[Order]:
        path, parent, offset = self._leading.desk.orders, os.getppid(), 0

        def next_line() -> bytes:
            with open(path, "rb") as file:
                file.seek(offset)
                return line if (line := file.readline()).endswith(b"\n") else b""

        while True:
            if not (line := next_line()):
                self._channel.send(with_lead.Listening(is_idle=True))
            while not line:
                time.sleep(_POLL_SECONDS)
                if os.getppid() != parent:
                    os._exit(1)  # Only Linux ends it with a controller that is killed.
                line = next_line()
            self._channel.send(with_lead.Listening(is_idle=False))
            offset += len(line)
            yield from_line(line, Order)

    def _replay(
        self, order: Replay, config: pytest.Config, nodes: Nodes, replayer: Replayer
    ) -> None:
        relayed = relay.read(order.relay)
        node = nodes.slots[slot := relayed.slot[0] if relayed.slot else 0]
        if relayed.slot:
            nodes.worker_ended(slot, relayed.output[0] if relayed.output else None)
            config.hook.pytest_xdist_node_collection_finished(node=node, ids=relayed.collected)
        self._collected.update(relayed.collected)
        self._has_isolated |= bool(relayed.isolated)
        names = {"worker_id": node.gateway.id, "testrun_uid": nodes.manager.testrunuid}
        replayer.replay(relayed, order.failures, order.has_error, node=node, **names)
        if relayed.passed and (cache := getattr(config, "cache", None)):
            for nodeid in set(cache.get("cache/lastfailed", ())).intersection(relayed.passed):
                replayer.log([made_up(nodeid, "call")])

    def _conclude(
        self, order: Conclude, session: pytest.Session, nodes: Nodes, replayer: Replayer
    ) -> None:
        config = session.config
        # Runs that end together get in each other's way as they remove old temporary directories.
        config.addinivalue_line("filterwarnings", r"ignore:\(rm_rf\) error removing")
        replayer.release(order.excused)
        has_failed = order.has_failed or bool(session.shouldfail or session.shouldstop)
        session.testsfailed = max(session.testsfailed, has_failed)
        if terminal := config.pluginmanager.get_plugin("terminalreporter"):
            terminal.ensure_newline()
            internals.hide_progress(terminal)
            vars(terminal).update(dict.fromkeys(_UNWANTED, _nothing))
            if config.option.reportchars == _USUAL_REPORT:
                vars(terminal)["short_test_summary"] = _nothing
        sys.stdout.flush()
        self._channel.send(with_lead.Concluding(size_of(self._log)))
        config.option.numprocesses = min(self._slots, len(nodes.outputs))
        adapters.join_snapshots(config, nodes.outputs, order.is_whole and not self._has_isolated)
        nodes.take_down()
        if not order.is_reported:
            _leave_no_reports(config)
        if self._collected and (cache := getattr(config, "cache", None)):
            known = self._collected.union(cache.get("cache/nodeids", ()))
            cache.set("cache/nodeids", sorted(known))  # For `--nf`.


class _Controller:
    """Has the name of xdist's own, by which some plugins know that they are in its process."""

    def __init__(self, slots: int, dist: str) -> None:
        self._options = {"numprocesses": slots, "dist": dist}

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(self._options)


def _nothing(*args: object, **kwargs: object) -> None:
    pass


def _wants_passes(config: pytest.Config) -> bool:
    options = vars(config.option)
    is_shown = not set(options.get("reportchars") or "").isdisjoint("pPA")
    is_used = is_shown or options.get("stepwise") or options.get("durations") is not None
    hooks = (*ON_REPORTS, *AT_THE_END, "pytest_runtestloop")
    return bool(is_used) or has_foreign_hooks(config, hooks)


def _leave_no_reports(config: pytest.Config) -> None:
    """Those of the last run stay. A conftest may still have something to clean up."""
    for name in ("pytest_sessionfinish", "pytest_terminal_summary"):
        caller = getattr(config.pluginmanager.hook, name)
        for hook in caller.get_hookimpls():
            if not own_file(config, hook) and hook.plugin_name != "tmpdir":
                internals.silence(caller, hook.plugin)
    leave(config, "no tests are run")
