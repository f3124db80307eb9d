"""The files of known leaks and failures that a run reads, and may write anew."""

import os

from testrunner import events
from testrunner.engine.profiles import Profile
from testrunner.errors import UsageError
from testrunner.execution.expectations import Expectations
from testrunner.execution.leak_policy import LeakPolicy
from testrunner.execution.ledger import Rules
from testrunner.reporting import leaks, pass_rates
from testrunner.support.baseline import read_baseline


def read_known(profile: Profile) -> tuple[Rules, list[events.Consumer]]:
    """The consumers write the files anew."""
    settings, request = profile.settings, profile.request
    updaters: list[events.Consumer] = []
    path, updates = settings.leak_baseline, request.update_leak_baseline
    baseline = _read(path, leaks.BASELINE_SECTION, updates, "leak-baseline")
    policy = LeakPolicy(
        settings.on_leak == "fail" and not updates, settings.allowed_leaks, baseline
    )
    updaters += [leaks.BaselineUpdate(path, baseline)] if path and updates else []

    backend = profile.backend(profile.job.device or "cpu")
    path = settings.expected_failures or backend.expected_failures
    updates = request.update_expected_failures
    failures = _read(path, pass_rates.BASELINE_SECTION, updates, "expected-failures")
    tests = {f"{file}::{name}" for file, names in failures.items() for name in names}
    updaters += [pass_rates.ExpectedFailuresUpdate(path, failures)] if path and updates else []
    return Rules(policy, Expectations(tests, updates)), updaters


def _read(path: str | None, section: str, updates: bool, option: str) -> dict[str, list[str]]:
    if updates and not path:
        raise UsageError(f"--update-{option} needs --{option} FILE, or that setting")
    if updates and not os.path.isdir(os.path.dirname(os.path.abspath(path or ""))):
        raise UsageError(f"cannot write the baseline {path}: there is no such directory")
    return read_baseline(path, section, may_be_new=updates) if path else {}
