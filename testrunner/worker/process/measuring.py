"""Measures coverage in a fork server, a worker or an isolated child.

A fork goes on with its parent's measurement, so the lines that a server ran while it preloaded
count for each worker that uses them. coverage.py gives each process a data file of its own.
"""

import atexit
import os
from importlib import import_module
from typing import Any

import testrunner
from testrunner.protocol.with_server import Measuring

# Each of these warnings can be true of a single worker, and means nothing for the run.
_WARNINGS = ["no-data-collected", "module-not-imported", "module-not-measured", "already-imported"]
_SHARE_FOR_SAVING = 0.05


class _Current:
    coverage: Any = None
    is_kept = False
    unsaved_seconds = 0.0
    seconds_to_save = 0.01


def start(measuring: Measuring | None) -> None:
    if measuring is None or _Current.coverage:
        return
    coverage = import_module("coverage").Coverage(
        data_file=measuring.data_file, data_suffix=True, source=list(measuring.source) or None
    )
    runner = os.path.join(os.path.dirname(os.path.realpath(testrunner.__file__)), "*")
    for option, more in (("run:disable_warnings", _WARNINGS), ("run:omit", [runner])):
        coverage.set_option(option, [*coverage.get_option(option), *more])
    coverage.start()
    _Current.coverage = coverage


def begin(measuring: Measuring | None, is_kept: bool) -> None:
    """Measure a worker until it exits. A retry is traced too, but its lines are not kept."""
    start(measuring)
    keep_lines(is_kept)
    atexit.register(save)


def keep_lines(is_kept: bool) -> None:
    _Current.is_kept = is_kept and bool(_Current.coverage)


def save() -> None:
    if _Current.is_kept:
        _Current.coverage.save()


def save_for_the_last_time() -> None:
    """Save the lines so far, and keep no more. Call this before a trial runs in this process."""
    keep_lines(True)
    save()
    keep_lines(False)


def after_test(seconds: float, now: Any) -> None:
    """Save from time to time, since a crash takes with it what has not been saved."""
    _Current.unsaved_seconds += seconds
    is_due = _Current.unsaved_seconds * _SHARE_FOR_SAVING > _Current.seconds_to_save
    if _Current.is_kept and is_due:
        before = now()
        _Current.coverage.save()
        _Current.unsaved_seconds = 0.0
        _Current.seconds_to_save = now() - before
