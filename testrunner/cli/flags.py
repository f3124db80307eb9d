"""Defines the runner's own options, in the groups that commands take them in."""

import re
from collections.abc import Callable
from typing import Any

from testrunner.metadata import parse_device, parse_isolation
from testrunner.model.units import DIST_MODES, MOST_SHARDS
from testrunner.selection import PERIODIC, parse_kind, parse_tier
from testrunner.support.quantities import (
    parse_count,
    parse_jobs,
    parse_seconds,
    parse_size,
    parse_whole,
)
from testrunner.support.seeds import parse_seed
from testrunner.support.wording import unknown

Add = Callable[..., object]


def job(add: Add) -> None:
    add("--config", metavar="NAME-or-FILE", help="pull, trunk, periodic, release, or your own")
    add("--device", type=parse_device, metavar="D", help="cpu, cuda, ... (with --config: cpu)")
    add("--device-count", type=parse_count, help="use N, not the detected count")
    add(
        "--hardware",
        type=parse_kind,
        nargs="+",
        action="extend",
        metavar="KIND",
        help="take only these kinds of class; 'unclassified' is one",
    )
    add(
        "--frequency",
        type=parse_tier,
        nargs="+",
        action="extend",
        metavar="TIER",
        help="take these tiers instead of the config's",
    )
    add("--every", type=_parse_interval, metavar="INTERVAL", help="4h, 8h, daily or weekly")
    root(add)
    add("--profile", type=str.lower, choices=("pytorch", "plain"), help="default: detected")


def root(add: Add) -> None:
    add(
        "--root",
        metavar="DIR",
        help="where the tests are (default: by testrunner.yaml, test/ or tests/)",
    )


def selection(add: Add) -> None:
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "NAME"}
    add("-i", "--include", **names, help="only these files, as in nn/test_dropout")
    add("-x", "--exclude", **names, help="not these files; a bare -x stops at the first failure")
    add(
        "-k",
        "--pytest-k-expr",
        dest="keyword",
        metavar="EXPR",
        help="only tests that match, as in pytest",
    )
    add("--pyargs", help="paths may be the names of installed packages")


def packing(add: Add) -> None:
    add("--test-times", metavar="FILE", help="durations, to balance shards by")
    add("--class-times", metavar="FILE", help="durations of classes, if that file has none")
    add("--unit-startup", type=parse_seconds, help="what the plan counts for each worker's start")


def history(add: Add) -> None:
    add("--history", metavar="FILE", help="default: .testrunner/history.sqlite")


def shard(add: Add) -> None:
    details: dict[str, Any] = {"nargs": 2, "default": [1, 1], "metavar": ("I", "N")}
    add("--shard", type=parse_shards, **details, help="shard I of N, from 1; or `auto [N]`")
    add("--plan", metavar="FILE", help="take the shards from what `plan --json` printed")


def queue(add: Add) -> None:
    add("--queue", metavar="URL", help="of a Valkey or Redis server; or env:VARIABLE")
    add("--build", metavar="ID", help="the same for all its runners, and new for each attempt")
    add("--queue-lease", type=parse_seconds, help="a runner silent for so long is lost (30)")


def workers(add: Add) -> None:
    add(
        "-j",
        "--jobs",
        "-n",
        "--numprocesses",
        type=parse_jobs,
        metavar="N|auto",
        help="workers at a time; auto is one for each core (default: 1; auto in PyTorch)",
    )
    add(
        "--workers-per-device",
        type=parse_count,
        help="so many share a card (default: 1, 3 in a PyTorch checkout, or what -j needs)",
    )
    add("--memory-limit", type=parse_size, metavar="SIZE", help="for all workers: 16G")
    add("--no-fork", action="store_false", help="start every worker cold")
    add(
        "--plugin-seed",
        dest="plugin_seeds",
        type=_parse_plugin_seed,
        action="append",
        metavar="NAME=N",
        help="in the place of one that a plugin hands the workers",
    )
    add("--test-timeout", type=parse_seconds, help="for each test; 0 for none")
    add(
        "--seed",
        type=parse_seed,
        help="for hashing and random numbers (default: a new one; 0 in PyTorch)",
    )


def running(add: Add) -> None:
    add(
        "--keep-going",
        "--continue-through-error",
        default=None,
        help="go on after a failing file (the default, except in a PyTorch checkout)",
    )
    add("--no-keep-going", action="store_false", help="stop after a failing file")
    add("--maxfail", dest="max_failures", type=parse_whole, help="stop after N failures")
    add(
        "--exitfirst",
        dest="max_failures",
        action="store_const",
        const=1,
        help="the same as a bare -x",
    )


def _parse_positive_seconds(text: str) -> float:
    if not (seconds := parse_seconds(text)):
        raise ValueError("it must be more than 0 seconds")
    return seconds


def choosing(add: Add) -> None:
    add("--lf", "--last-failed", dest="last_failed", help="only what failed last time")
    add(
        "--deadline",
        type=_parse_positive_seconds,
        metavar="SECONDS",
        help="end by then, with whole reports; what is cut off fails the run",
    )
    add("--dry-run", help="print the units that would run")
    add("--until-failure", help="run again and again until a test fails")
    add("--repeat", type=parse_count, help="the same, but at most N times")
    add("--rerun-disabled-tests", help="repeat those, and find the victims")
    add("--dist", choices=DIST_MODES, metavar="MODE", help="as in pytest-xdist")


def changes(add: Add) -> None:
    add("--changed", help="only the files that uncommitted changes can affect")
    add("--changed-since", metavar="REF", help="the same for all changes since that commit")
    add("--changed-first", metavar="REF", help="all files, but those first")


def reports(add: Add) -> None:
    add("-v", "--verbose", action="count", default=0, help="a line for each test")
    add("-q", "--quiet", action="count", default=0, help="only failures and totals")
    add("--report-dir", metavar="DIR", help="default: a new directory under .testrunner/reports")
    add("--junitxml", "--junit-xml", metavar="FILE", help="also write the JUnit report here")
    add("--durations", dest="slowest", type=parse_whole, help="show the N slowest tests; 0 for all")


def coverage(add: Add) -> None:
    add("--coverage", default=None, help="measure it, with coverage.py")
    add(
        "--coverage-source",
        type=lambda text: tuple(text.split(",")),
        metavar="NAME,...",
        help="the packages or directories to measure",
    )


def reset(add: Add) -> None:
    add(
        "--isolation",
        type=parse_isolation,
        metavar="none|file|class|test",
        help="what gets a process of its own (default: file); with none, files share workers",
    )
    add("--no-reset", action="store_false", help="record leaks, but do not undo them")


def leaks(add: Add) -> None:
    add(
        "--on-leak",
        type=str.lower,
        choices=("ignore", "warn", "fail"),
        metavar="ignore|warn|fail",
        help="default: warn",
    )
    add("--leak-baseline", metavar="FILE", help="known leaks, which never fail")
    add("--update-leak-baseline", help="write this run's leaks to that file")


def expectations(add: Add) -> None:
    add("--expected-failures", metavar="FILE", help="tests that are known to fail on this device")


def updating_expectations(add: Add) -> None:
    add("--update-expected-failures", help="add to that file what fails, and drop what passes")


def only_expectations(add: Add) -> None:
    add("--only-expected-failures", help="run just what it lists, to find what now passes")


def budget(add: Add) -> None:
    add(
        "--retry-budget",
        "--budget",
        type=parse_seconds,
        help="for all retrying and bisecting, by default a share of the run's time; 0 for no limit",
    )


def retries(add: Add) -> None:
    add("--no-retry", action="store_false", help="judge no failure")
    _on_verdicts(add, "order-dependent", "brittle")


def flakes(add: Add) -> None:
    _on_verdicts(add, "flaky", "flaky-crash")


def _on_verdicts(add: Add, *verdicts: str) -> None:
    for verdict in verdicts:
        add(
            f"--on-{verdict}",
            type=str.lower,
            choices=("warn", "fail"),
            metavar="warn|fail",
            help="default: fail; warn in a PyTorch checkout",
        )


def parse_shards(text: str) -> int:
    return parse_whole(text, least=1, most=MOST_SHARDS)


def _parse_plugin_seed(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=(-?\d{1,40})", text)):
        raise ValueError(f"{text!r} is not NAME=NUMBER")
    return match[1], int(match[2])


def _parse_interval(text: str) -> object:
    intervals = {frequency.value.partition(":")[2]: frequency for frequency in PERIODIC}
    word = re.sub(r"^periodic:", "", text.strip().lower())
    if word not in intervals:
        raise ValueError(unknown("interval", text, intervals))
    return intervals[word]
