"""Runs the side of `compare` that the runner is measured against."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from testrunner.discovery.suite import excluded, find_target
from testrunner.engine.engine import Engine
from testrunner.engine.hardware import Hardware
from testrunner.engine.profiles.base import Profile
from testrunner.engine.startup import open_engine
from testrunner.engine.templates import expected_failures, worker_template
from testrunner.events import Consumer
from testrunner.execution.leases import Lease
from testrunner.execution.limits import Limits
from testrunner.execution.processes.interpreter import job_variables
from testrunner.execution.processes.interrupts import Interrupts, counting_interrupts
from testrunner.execution.processes.plain_pytest import PlainPytest, PytestRun
from testrunner.execution.unit_batch import Policy, UnitBatch
from testrunner.model.units import ALL_DEVICES, whole_files
from testrunner.protocol.places import Workplace
from testrunner.protocol.to_worker import Task
from testrunner.protocol.with_session import Search, SessionRules
from testrunner.reporting.layout import PYTESTS_LOG
from testrunner.support.records import frozen


@frozen
class Typed:
    """Holds the user's words for pytest, before the runner has interpreted them."""

    paths: tuple[str, ...]
    options: tuple[str, ...]


def under_pytest(profile: Profile, typed: Typed) -> PytestRun | None:
    """Runs plain pytest. Returns None if the selection has only files that run apart."""
    hardware, settings = Hardware(profile), profile.settings
    if (paths := _paths(profile, typed.paths)) is None:
        return None
    workplace = profile.scratch / "pytest"
    workplace.mkdir()
    assignment = worker_template(
        profile, hardware, expected_failures(profile, hardware)
    ).with_fields(
        workplace=Workplace(str(workplace)),
        log=str(profile.scratch / PYTESTS_LOG),
        session=SessionRules(Search((), given=profile.shared_options)),
    )
    variables = {**profile.python.environment, **job_variables(hardware.job), **hardware.variables}
    python = replace(profile.python, environment=variables)
    limits = Limits(settings.test_timeout, settings.import_timeout, settings.kill_grace)
    with counting_interrupts() as interrupts:
        lease = _all_devices(hardware, interrupts)
        try:
            words = [*paths, *assignment.startup.pytest_args, *typed.options]
            run = PlainPytest(python, assignment, limits, interrupts).run(words)
        finally:
            lease.release()
    profile.secrets.learn(run.secrets)
    return run


def run_apart(engine: Engine, consumer: Consumer) -> bool:
    """Runs a PyTorch checkout's scripts and the files of other roots, each in a cold process.

    Returns whether any has failed.
    """
    files = [unit for unit in whole_files(engine.units) if not engine.setup.sessions_of(unit)]
    units = [replace(unit, devices=ALL_DEVICES) for unit in files]
    setup = engine.setup.assigning(task=Task.REFERENCE)
    setup = replace(setup, is_cold=True, cold_variables=())
    batch = UnitBatch(engine.pool, setup, units, Policy(1), consumer)
    batch.run()
    engine.pool.raise_if_cut_off(batch)
    return batch.has_failed


def _paths(profile: Profile, typed: Sequence[str]) -> list[str] | None:
    """Returns the paths as typed, unless files were chosen in a way that only the runner knows."""
    request, settings, project = profile.request, profile.settings, profile.project
    has_root = project.root_is_stated and not project.is_elsewhere
    if not (
        request.selection.include
        or request.selection.exclude
        or settings.exclude
        or settings.roots
        or has_root
    ):
        return list(typed)
    with open_engine(
        request.with_mode(runs_tests=False, is_reported=False), holds_notes=True
    ) as engine:
        found, chosen = engine.discovered, engine.chosen_targets()
    if request.selection.include or not chosen:
        return chosen or None
    suite = found.suite
    unwanted = excluded(suite, request.selection.exclude)
    unwanted.update(f for f in suite.files if suite.matches(f, settings.exclude))
    unwanted.difference_update(found.picks)

    def is_wanted(text: str) -> bool:
        target = find_target(text)
        return not (target and (target.path in unwanted or suite.other_root_of(target.path)))

    paths = list(filter(is_wanted, typed))
    if has_root and not found.typed:
        paths = [os.path.relpath(project.root)]
    return [*paths, *(f"--ignore={path}" for path in (*sorted(unwanted), *suite.other_roots))]


def _all_devices(hardware: Hardware, interrupts: Interrupts) -> Lease:
    while hardware.leases and not interrupts.count:
        if lease := hardware.leases.take(ALL_DEVICES):
            return lease
        time.sleep(0.1)
    return Lease()
