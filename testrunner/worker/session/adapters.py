"""What particular plugins need, since tests run in forks and a run may have several sessions."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import pytest

from testrunner.events import CoverageLimit
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_session import CoverageLeft
from testrunner.worker.slots.distribution import may_distribute


def prepare_coverage(options: Any, rules: Assignment) -> str | None:
    """Adjusts the early options by which pytest-cov starts, before any conftest is loaded.

    Returns the reason if `--cov` cannot work in this session.
    """
    if not getattr(options, "cov_source", None) or options.no_cov:
        return None
    session = rules.startup.session
    is_controller = session and session.worker_number is None
    is_shared = bool(session and is_controller and may_distribute(session.slots, options))
    options.dist = "load" if is_shared else "no"
    options.numprocesses = None
    options.distload = False
    if session:
        # Without this, pytest-cov would erase what this run, or the last one, has measured.
        if session.is_for_merge or not (session.is_reporting and session.is_first):
            options.cov_append = True
    elif rules.task is Task.INQUIRE:
        options.no_cov = True
    elif rules.task is not Task.REFERENCE:
        options.no_cov = True
        return (
            "--cov needs one session for the suite, and here each file has its own; use --coverage"
        )
    return None


def adjust_options(config: pytest.Config, rules: Assignment) -> None:
    if reruns := sys.modules.get("pytest_rerunfailures"):
        # Otherwise the plugin holds a socket and a thread, for crashes that only xdist tells it of.
        vars(reruns)["HAS_PYTEST_HANDLECRASHITEM"] = False
    session = rules.startup.session
    if session and not session.is_reporting and "htmlpath" in config.option:
        config.option.htmlpath = None  # pytest-html empties its report when a session starts.


def notes_on_slots(session: Any) -> Iterator[str]:
    """Yields a note for each plugin in use that does less when there are several workers."""
    config = session.config

    def is_used(fixture: str) -> bool:
        return any(fixture in getattr(item, "fixturenames", ()) for item in session.items)

    has_benchmarks = hasattr(config, "_benchmarksession") and is_used("benchmark")
    if has_benchmarks and not config.getoption("benchmark_disable"):
        yield "pytest-benchmark measures nothing beside other workers, as under xdist; give -j 1"
    snapshots = getattr(config, "_syrupy", None)
    if snapshots and not hasattr(snapshots, "add_worker_report") and is_used("snapshot"):
        yield "this syrupy finds no unused snapshots under xdist; upgrade it, or give -j 1"


def save_coverage(config: pytest.Config) -> None:
    """Saves pytest-cov's data.

    Do not call this after a trial, which is traced as the first attempt was but must add no lines.
    """
    if coverage := _coverage(config):
        coverage.save()


def leave_coverage_limit(config: pytest.Config) -> CoverageLeft | None:
    """Turns off `--cov-fail-under`, and returns the limit for `merge` to apply.

    The limit is for the whole job, and a share of the job covers less.
    """
    if not (coverage := _coverage(config)):
        return None
    plugin: Any = config.pluginmanager.get_plugin("_cov")
    least = plugin.options.cov_fail_under
    plugin.options.cov_fail_under = None
    if not least:
        return None
    precision = getattr(plugin.options, "cov_precision", None) or coverage.config.precision
    start = config.invocation_params.dir
    file = coverage.config.config_file
    limit = CoverageLimit(least, precision, os.path.relpath(file, start) if file else "")
    return CoverageLeft(limit, os.path.join(start, coverage.config.data_file))


def discard_coverage(config: pytest.Config) -> None:
    """Turns pytest-cov off, in a session that writes no reports."""
    if coverage := _coverage(config):
        coverage.stop()
        plugin = config.pluginmanager.get_plugin("_cov")
        vars(plugin).update(_disabled=True, cov_controller=None, _should_report=lambda: False)


def refusal_of_isolation(config: pytest.Config) -> str | None:
    if getattr(config.option, "update_snapshots", False):
        return "syrupy cannot write the snapshots of isolated tests; give --isolation file"
    return None


def _coverage(config: pytest.Config) -> Any:
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    return getattr(controller, "cov", None)


def spare_snapshots(config: Any) -> None:
    """Keeps syrupy from deleting unused snapshots when only a part of the suite has run."""
    if hasattr(config, "_syrupy"):
        config.option.disable_unused_snapshots = config.option.warn_unused_snapshots = True
