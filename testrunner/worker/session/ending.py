"""The end of a plain suite's session: its hooks hear of all tests, as the run has judged them."""

import sys
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pytest

from testrunner.ids import TestId
from testrunner.model.results import Outcome, Result
from testrunner.protocol.with_session import Conclude, Relay
from testrunner.worker import pytest_internals as internals
from testrunner.worker.running import relay, warning_records
from testrunner.worker.session import adapters, plugins
from testrunner.worker.slots.nodes import Nodes

_USUAL_REPORT = "fE"  # pytest's default for `-r`, which would only repeat the runner's own list.
# The runner prints these parts itself.
_REPLACED_SUMMARIES = ("summary_errors", "summary_failures", "summary_stats")
_AROUND_A_TEST = ("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtest_call")


def hears_at_once(config: pytest.Config, hook: Any) -> bool:
    """Whether a hook gets each report where the test runs, and not only when the session ends.

    The project's do, and those of a plugin that also has a part in running the test.
    """
    if hook.plugin_name in ("session", "logging-plugin"):
        return True
    if not plugins.is_of_others(hook):
        return plugins.is_the_runners(hook)
    takes_part = any(hasattr(hook.plugin, name) for name in _AROUND_A_TEST)
    return takes_part or bool(plugins.own_file(config, hook))


def wants_passes(config: pytest.Config) -> bool:
    """Whether anything would look at the reports of a test that just passes."""
    options = vars(config.option)
    is_shown = not set(options.get("reportchars") or "").isdisjoint("pPA")
    is_used = options.get("stepwise") or options.get("xmlpath")
    is_timed = options.get("durations") is not None
    hooks = (*plugins.ON_REPORTS, *plugins.AT_THE_END, "pytest_runtestloop")
    return bool(is_shown or is_used or is_timed) or plugins.has_foreign_hooks(config, hooks)


def replay(
    session: pytest.Session, order: Conclude, heard: Container[str], nodes: Nodes | None
) -> None:
    """Passes every worker's reports to the session's hooks.

    `heard` has the paths of the relays whose reports the hooks that hear at once have had already,
    in this process or in one that it was forked from.
    """
    config = session.config
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        internals.hide_progress(terminal)
    cache = getattr(config, "cache", None)
    failed_before = set(cache.get("cache/lastfailed", ())) if cache else set()
    for each in order.relays:

        def is_muted(hook: Any, was_heard: bool = each.path in heard) -> bool:
            is_ours = hook.plugin is session or plugins.is_the_runners(hook)
            return is_ours or (was_heard and hears_at_once(config, hook))

        with relay.muted(config, is_muted):
            _replay_worker(session, each, order.excused, nodes, failed_before)
    session.testsfailed = len(_unexcused_failures(order))
    if order.has_failed and not session.testsfailed:
        session.testsfailed = 1


def _unexcused_failures(order: Conclude) -> list[Result]:
    failures = (result for each in order.relays for result in each.failures)
    return [r for r in failures if r.outcome.is_failure and r.id not in order.excused]


def _replay_worker(
    session: pytest.Session,
    worker: Relay,
    excused: Mapping[str, str],
    nodes: Nodes | None,
    failed_before: set[str],
) -> None:
    config = session.config
    relayed = relay.read_recorded(worker.path) if worker.is_recorded else relay.read(worker.path)
    origin = {}
    if nodes and relayed.worker_number:
        node = nodes[relayed.worker_number[0]]
        uid = nodes.manager.testrunuid
        origin = {"node": node, "worker_id": node.gateway.id, "testrun_uid": uid}
    failures = {result.id: result for result in worker.failures}
    for index, (test_id, data) in enumerate(relayed.tests):
        reports = [config.hook.pytest_report_from_serializable(config=config, data=d) for d in data]
        if origin:
            for report in reports:
                vars(report).update(origin, item_index=index)
        failure = failures.pop(test_id, None)
        _log(session, _as_judged(failure, reports, excused) if failure else reports)
    for failure in failures.values():
        _log(session, _as_judged(failure, [], excused))
    for nodeid in failed_before.intersection(relayed.passed):
        # pytest's cache has to forget the failure.
        _log(session, [_synthetic_report(nodeid, "call")])
    for warning, nodeid in relayed.warnings:
        warning_records.announce(config.hook, warning, nodeid)


def _as_judged(
    result: Result, reports: list[pytest.TestReport], excused: Mapping[str, str]
) -> list[pytest.TestReport]:
    """Rewrites a failed test's reports to agree with how the run has judged it."""
    if not any(report.failed for report in reports):
        # pytest has not seen the failure: it is a crash, a timeout or a leak.
        nodeid = reports[0].nodeid if reports else result.id
        phases = (("setup", None), ("call", result), ("teardown", None))
        reports = [_synthetic_report(nodeid, when, failure) for when, failure in phases]
    for report in reports:
        if not report.failed:
            continue
        if result.outcome is Outcome.XFAILED:
            report.outcome = "skipped"
            report.wasxfail = "a listed failure"
        elif result.id in excused:
            title = f"First attempt, excused as {excused[result.id]}"
            report.sections.append((title, report.longreprtext))
            report.outcome = "passed"
            report.longrepr = None
    return reports


def _synthetic_report(nodeid: str, when: Any, failure: Result | None = None) -> pytest.TestReport:
    file, name = TestId.parse(nodeid)
    outcome: Any = "failed" if failure else "passed"
    text = (failure.detail or failure.message) if failure else None
    seconds = failure.duration if failure else 0
    return pytest.TestReport(nodeid, (file, None, name), {}, outcome, text, when, duration=seconds)


def _log(session: pytest.Session, reports: Sequence[pytest.TestReport]) -> None:
    if not reports:
        return
    first = reports[0]
    hook = session.gethookproxy(session.config.rootpath / first.fspath)
    hook.pytest_runtest_logstart(nodeid=first.nodeid, location=first.location)
    for report in reports:
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=first.nodeid, location=first.location)


def trim_summary(config: pytest.Config) -> None:
    # Runs that end together get in each other's way as they remove old temporary directories.
    config.addinivalue_line("filterwarnings", r"ignore:\(rm_rf\) error removing")
    if cache := getattr(config, "cache", None):
        # pytest cannot store the ids in a file whose name is not UTF-8.
        cache.set = partial(_store_if_text, cache.set)
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.ensure_newline()
        vars(terminal).update(dict.fromkeys(_REPLACED_SUMMARIES, _print_nothing))
        if config.option.reportchars == _USUAL_REPORT:
            vars(terminal)["short_test_summary"] = _print_nothing
    sys.stdout.flush()


def leave_no_reports(config: pytest.Config) -> None:
    """Silences the end hooks of plugins, so that the reports of the last run stay.

    The project's own hooks still run, since a conftest may have something to clean up.
    """
    adapters.discard_coverage(config)
    for name in ("pytest_sessionfinish", "pytest_terminal_summary"):
        caller = getattr(config.pluginmanager.hook, name)
        for hook in caller.get_hookimpls():
            is_needed = hook.plugin_name == "tmpdir" or plugins.is_the_runners(hook)
            if not (is_needed or plugins.own_file(config, hook)):
                internals.silence(caller, hook.plugin)


def _store_if_text(store: Callable[[str, object], None], key: str, value: object) -> None:
    with suppress(UnicodeEncodeError):
        store(key, value)


def _print_nothing(*args: object, **kwargs: object) -> None:
    pass
