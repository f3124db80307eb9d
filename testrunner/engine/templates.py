"""Builds what all workers of a command are told, before its files are known."""

import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from testrunner.engine.hardware import Hardware
from testrunner.engine.profiles.base import Profile
from testrunner.errors import UsageError
from testrunner.model.units import Unit, Watch
from testrunner.protocol.to_worker import (
    Assignment,
    Placement,
    Selection,
    Separation,
    Startup,
    Task,
    Tracing,
)
from testrunner.protocol.with_session import Search, SessionRules, Slots
from testrunner.settings.expected_failures import ExpectedFailures, Machine
from testrunner.support.codec import to_json
from testrunner.support.resources import usable_cores


def expected_failures(profile: Profile, hardware: Hardware) -> ExpectedFailures:
    request, found, path = profile.request, hardware.found, profile.expected_failures
    if request.selection.only_expected_failures and not path:
        raise UsageError("--only-expected-failures needs --expected-failures FILE, or its setting")
    # A new backend can be listed and planned before its first run has written the file.
    is_needed = request.mode.runs_tests or request.selection.only_expected_failures
    machine = Machine(found.name if found else "", sys.platform)
    return ExpectedFailures(
        path if is_needed else "", machine, request.output.update_expected_failures
    )


def worker_template(profile: Profile, hardware: Hardware, known: ExpectedFailures) -> Assignment:
    request, settings, briefing = profile.request, profile.settings, profile.briefing
    devices, leases = hardware.found, hardware.leases
    keyword = [] if request.selection.keyword is None else ["-k", request.selection.keyword]
    listed = ""  # The path of the expected failures, as workers read them.
    if known.expectations or request.selection.only_expected_failures:
        listed = str(profile.scratch / "listed.json")
        Path(listed).write_text(to_json(known.expectations.entries))
    reports_objects = bool(
        settings.watch_objects or settings.on_leak == "fail" or settings.leak_baseline
    )
    startup = Startup(
        pytest_args=(*settings.pytest_args, *briefing.arguments(profile.scratch), *keyword),
        main_args=briefing.main_args,
        reporting_args=briefing.reporting_args,
        fallback_path=profile.fallback_path,
        assume_device=bool(devices and not devices.count),
        backend_module=devices.module if devices else "",
    )
    selection = Selection(
        slow_tests=briefing.slow_tests,
        expected_failures=listed,
        takes_only_listed=request.selection.only_expected_failures,
        has_peers=request.sharding.has_peers,
    )
    separation = Separation(
        reset=settings.reset,
        kept_state=settings.keep_state,
        listed_state=settings.restore_state,
        watch=Watch.OBJECTS if reports_objects else Watch.PATCHES,
        reports_objects=reports_objects,
    )
    return Assignment(
        task=Task.RUN,
        unit=Unit(""),
        rootdir=str(profile.project.home),
        job=hardware.job,
        seed=profile.seed,
        conventions=profile.conventions,
        timeout=settings.test_timeout or None,
        startup=startup,
        selection=selection,
        placement=Placement(leasable=len(leases.ids) if leases else 0),
        separation=separation,
        tracing=Tracing(began=time.time(), own_paths=profile.own_paths),
    )


def session_rules(profile: Profile, hardware: Hardware, search: Search) -> SessionRules:
    """The runner has parsed `-v`, `-q` and `--junitxml` itself, and hands them on to pytest."""
    request, leases = profile.request, hardware.leases
    options = [
        *search.options,
        *["-v"] * request.output.verbose,
        *["-q"] * min(request.output.quiet, 1),
    ]
    if not request.mode.runs_tests:
        options += ["--collect-only", "-qq"]
    elif request.is_interactive:
        options += ["-qq", "--no-header"]
    if request.output.junitxml and request.mode.is_reported:
        options.append(f"--junitxml={request.output.junitxml}")
    slots = Slots(
        count=hardware.workers,
        is_stated=bool(profile.settings.jobs is not None or leases or request.is_interactive),
        have_own_devices=bool(leases and len(leases.ids) > 1),
        dist=request.running.dist,
        uid=os.urandom(16).hex(),
        cores=usable_cores(),
        seeds=dict(request.running.plugin_seeds),
    )
    search = replace(search, options=tuple(options))
    is_share = request.mode.is_reported and (
        request.sharding.shards > 1 or request.sharding.has_peers
    )
    rules = SessionRules(
        search,
        slots,
        is_reporting=request.mode.is_reported,
        names_tests=bool(request.running.deadline),
    )
    return replace(rules, is_share=is_share, is_for_merge=request.mode.is_for_merge)
