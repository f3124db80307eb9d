"""What particular plugins need beyond xdist's contract, since a worker here is for one file."""

import atexit
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import pytest

from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_lead import Arranger

_NO_BENCHMARKS = "pytest-benchmark measures nothing beside other workers, as under xdist"
_TO_MEASURE = "to measure, run pytest itself, or give --no-lead -j 1 for a table in each file's log"


def prepare_coverage(options: Any, rules: Assignment) -> str | None:
    """pytest-cov starts before the conftests, by these early options. Returns why it cannot."""
    if not getattr(options, "cov_source", None) or options.no_cov:
        return None
    if rules.task is Task.REFERENCE:
        options.dist, options.numprocesses, options.distload = "no", None, False
    elif rules.leading:
        options.dist = "load"
        options.cov_append |= rules.leading.is_replacement or not rules.leading.is_reporting
    elif rules.led or rules.task is Task.INQUIRE:
        options.cov_append = True  # Or it would erase what earlier workers have measured.
        options.no_cov = rules.task is not Task.RUN
    else:
        options.no_cov = True
        return "--cov needs a lead session, and this run has none; --no-cov --coverage measures"
    return None


def adjust_options(config: pytest.Config, rules: Assignment) -> None:
    if reruns := sys.modules.get("pytest_rerunfailures"):
        # Or it would hold a socket and a thread, for crashes that only xdist tells it of.
        vars(reruns)["HAS_PYTEST_HANDLECRASHITEM"] = False
    if rules.leading and not rules.leading.is_reporting and "htmlpath" in config.option:
        config.option.htmlpath = None  # pytest-html empties its report when a session starts.


def refusal_to_lead(config: pytest.Config) -> str | None:
    for name in filter(vars(config.option).get, ("benchmark_only", "benchmark_compare_fail")):
        return f"--{name.replace('_', '-')}: {_NO_BENCHMARKS}; {_TO_MEASURE}"
    return None


def obstacle_to_hosting(config: pytest.Config) -> str | None:
    options = vars(config.option)
    if _coverage(config):
        return "pytest-cov measures each process from its start"
    set_up = ("usepdb", "trace", "lf", "failedfirst", "newfirst", "stepwise", "splits")
    return next((f"its option {name} is set" for name in set_up if options.get(name)), None)


def at_collection(session: Any, rules: Assignment) -> Iterator[str]:
    """In a worker. Yields notes for the user."""
    config = session.config
    if not rules.relay:
        if coverage := _coverage(config):
            coverage.save = lambda: None  # A retry is traced, but its lines are not kept.
        return

    def is_used(fixture: str) -> bool:
        return any(fixture in getattr(item, "fixturenames", ()) for item in session.items)

    has_benchmarks = hasattr(config, "_benchmarksession") and is_used("benchmark")
    if has_benchmarks and not config.getoption("benchmark_disable"):
        yield f"{_NO_BENCHMARKS}, so each benchmark just runs once; {_TO_MEASURE}"
    snapshots = getattr(config, "_syrupy", None)
    if snapshots and not hasattr(snapshots, "add_worker_report") and is_used("snapshot"):
        yield "this syrupy finds no unused snapshots under xdist; upgrade it, or give --no-lead"


def in_isolated_child(config: pytest.Config) -> None:
    if coverage := _coverage(config):
        atexit.register(coverage.save)


def refusal_of_isolation(config: pytest.Config) -> str | None:
    if getattr(config.option, "update_snapshots", False):
        return (
            "syrupy cannot write the snapshots of isolated tests; update them with --isolation file"
        )
    return None


def measured_by_coverage(config: pytest.Config) -> tuple[str, ...] | None:
    coverage = _coverage(config)
    return tuple(coverage.config.source or ()) if coverage else None


def _coverage(config: pytest.Config) -> Any:
    controller = getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)
    return getattr(controller, "cov", None)


def arrangers(config: pytest.Config) -> tuple[Arranger, ...]:
    options, cache = vars(config.option), getattr(config, "cache", None)
    has_failures = cache and cache.get("cache/lastfailed", None)
    has_order = config.pluginmanager.has_plugin("orderingplugin")
    uses = {
        Arranger.FIRST: options.get("newfirst") or (options.get("failedfirst") and has_failures),
        Arranger.STEPWISE: options.get("stepwise"),
        Arranger.SPLIT: options.get("splits"),
        Arranger.ORDER: has_order and options.get("order_scope") not in ("module", "class"),
    }
    return tuple(arranger for arranger, is_used in uses.items() if is_used)


def join_snapshots(config: Any, outputs: Sequence[dict[str, Any]], is_whole: bool) -> None:
    """syrupy takes one worker's tests for those of all, and deletes what none has used."""
    if not hasattr(config, "_syrupy"):
        return
    reports = [output["syrupy_report"] for output in outputs if "syrupy_report" in output]
    if not (is_whole and reports):
        config.option.disable_unused_snapshots = config.option.warn_unused_snapshots = True
        return
    collected: dict[str, Any] = {}
    for report in reports:
        if isinstance(items := report.get("collected", ()), bytes):
            items = import_module("syrupy.utils").decompress_json(items)
        collected.update((item["nodeid"], item) for item in items)
    reports[0]["collected"] = list(collected.values())
