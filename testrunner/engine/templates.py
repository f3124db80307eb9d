"""What all workers of a command are told, before its files are known."""

import sys
import time
from pathlib import Path

from testrunner.engine.hardware import Hardware
from testrunner.engine.profiles.base import Profile
from testrunner.errors import UsageError
from testrunner.model import Unit, Watch
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.settings.expected_failures import ExpectedFailures, Machine
from testrunner.support.codec import to_json


def expected_failures(profile: Profile, hardware: Hardware) -> ExpectedFailures:
    request, found, path = profile.request, hardware.found, profile.expected_failures
    if request.only_expected_failures and not path:
        raise UsageError("--only-expected-failures needs --expected-failures FILE, or its setting")
    # A new backend can be listed and planned before its first run has written the file.
    is_needed = request.runs_tests or request.only_expected_failures
    machine = Machine(found.name if found else "", sys.platform)
    return ExpectedFailures(path if is_needed else "", machine, request.update_expected_failures)


def worker_template(profile: Profile, hardware: Hardware, known: ExpectedFailures) -> Assignment:
    request, settings, briefing = profile.request, profile.settings, profile.briefing
    devices, leases = hardware.found, hardware.leases
    keyword = [] if request.keyword is None else ["-k", request.keyword]
    listed = ""
    if known.expectations or request.only_expected_failures:
        listed = str(profile.scratch / "listed.json")
        Path(listed).write_text(to_json(known.expectations.entries))
    reports_objects = bool(
        settings.watch_objects or settings.on_leak == "fail" or settings.leak_baseline
    )
    return Assignment(
        expected_failures=listed,
        takes_only_listed=request.only_expected_failures,
        task=Task.RUN,
        unit=Unit(""),
        rootdir=str(profile.project.home),
        pytest_args=(*settings.pytest_args, *briefing.arguments(profile.scratch), *keyword),
        job=hardware.job,
        seed=profile.seed,
        timeout=settings.test_timeout or None,
        main_args=briefing.main_args,
        reporting_args=briefing.reporting_args,
        fallback_path=profile.fallback_path,
        slow_tests=briefing.slow_tests,
        assume_device=bool(devices and not devices.count),
        backend_module=devices.module if devices else "",
        leasable=len(leases.ids) if leases else 0,
        reset=settings.reset,
        watch=Watch.OBJECTS if reports_objects else Watch.PATCHES,
        reports_objects=reports_objects,
        kept_state=settings.keep_state,
        listed_state=settings.restore_state,
        conventions=profile.conventions,
        began=time.time(),
        own_paths=profile.own_paths,
        has_peers=request.has_peers,
    )
