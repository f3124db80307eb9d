"""Builds an `Engine`: opens the pool, consults the profile, finds the files and plans the job."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from testrunner.discovery.preloads import likely_files
from testrunner.engine.engine import Engine
from testrunner.engine.hardware import Hardware
from testrunner.engine.planner import plan_shard
from testrunner.engine.profiles import profile_of
from testrunner.engine.profiles.base import Profile
from testrunner.engine.request import Request
from testrunner.engine.sizing import Sizing
from testrunner.engine.templates import expected_failures, session_rules, worker_template
from testrunner.execution.deadline import Deadline
from testrunner.execution.limits import Limits
from testrunner.execution.monitor import Monitor
from testrunner.execution.pool import Pool
from testrunner.execution.processes.interpreter import job_variables
from testrunner.execution.processes.interrupts import counting_interrupts
from testrunner.execution.processes.launcher import Launcher
from testrunner.execution.processes.script_query import ScriptQuery
from testrunner.execution.processes.server_cache import ServerCache
from testrunner.execution.processes.session import Session
from testrunner.execution.processes.sessions import Sessions
from testrunner.execution.undo.undo_record import recover
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.metadata import Isolation
from testrunner.model.units import Unit
from testrunner.protocol.with_script import Answer, Question
from testrunner.protocol.with_server import Layer, Measuring
from testrunner.protocol.with_session import Search
from testrunner.reporting.coverage import require_coverage
from testrunner.reporting.layout import COVERAGE_DATA
from testrunner.settings.model import Settings
from testrunner.support.disk.kept import Kept
from testrunner.support.disk.scratch import scratch_directory
from testrunner.support.notices import Notices, say_note
from testrunner.support.source.repository import Repository


@contextmanager
def open_engine(
    request: Request, holds_notes: bool = False, server_cache: ServerCache | None = None
) -> Iterator[Engine]:
    """With `holds_notes`, notes for the user wait for a run's event stream."""
    with open_profile(request, holds_notes, server_cache) as profile, ExitStack() as cleanup:
        yield build_engine(profile, cleanup, server_cache)


@contextmanager
def open_profile(
    request: Request, holds_notes: bool = False, server_cache: ServerCache | None = None
) -> Iterator[Profile]:
    """Resolves the settings, and starts no pytest session yet."""
    notify = Notices(None if holds_notes else say_note)
    for note in request.notes:
        notify(note)
    with ExitStack() as cleanup:
        if server_cache:
            scratch = server_cache.scratch
            cleanup.callback(server_cache.clear_scratch)
        else:
            scratch = cleanup.enter_context(scratch_directory())
        profile = profile_of(request.project)(request, scratch, notify)
        if server_cache:
            profile.python.answers.update(server_cache.answers)
            server_cache.answers = profile.python.answers
        yield profile


def build_engine(profile: Profile, cleanup: ExitStack, server_cache: ServerCache | None) -> Engine:
    """Starts the processes that discovery needs, and leaves it to `cleanup` to end them."""
    began = time.monotonic()
    request, project = profile.request, profile.project
    tree = Repository(project.home)
    recover(project.state, profile.notify)
    kept = Kept.new(project.state)
    hardware = Hardware(profile)
    known = expected_failures(profile, hardware)
    pool = _open_pool(profile, hardware, cleanup, server_cache)
    launcher = pool.launcher
    sizing = Sizing(profile, hardware, pool, keeps_servers=server_cache is not None)

    query = ScriptQuery(pool, profile.scratch, project.state)
    profile.consult(partial(_ask_script, query, sizing))
    settings = profile.settings  # The script's answer may have changed them.
    launcher.limits = _limits(settings, pool.interrupts.deadline)

    has_terminal = request.is_interactive and request.mode.runs_tests
    template = worker_template(profile, hardware, known).with_fields(
        measuring=launcher.measuring,
        kept=kept,
        always_drops="isolation" in settings.stated and settings.isolation is not Isolation.NONE,
        has_terminal=has_terminal,
        why_not_fork=launcher.why_not_fork,
        tops=tree.spellings if request.mode.is_reported and not request.sharding.has_peers else (),
    )
    setup = WorkerSetup(profile.scratch, None, template)
    launcher.most_servers += template.placement.leasable
    if has_terminal:
        launcher.use_foreground()

    starter = _SessionStarter(sizing, setup)
    with ExitStack() as on_error:
        on_error.callback(starter.close)
        found = profile.discover(starter.start)
        sessions, sharers = starter.sessions, starter.thread_sharers
        settled = sessions.settled if sessions else None
        if settled and settled.slots != pool.slots:
            pool.slots = settled.slots
            sharers = 0
        planned = plan_shard(profile, hardware.job, found, settled, pool.slots)
        sharers = sharers or sizing.thread_sharers(sizing.workers_for(planned.units))

        rootdir = found.suite.rootdir
        preloads = profile.preload_finder(rootdir)
        setup = setup.with_arguments(*found.pytest_args, *profile.location(found.configured))
        if sessions:
            sessions.root = str(rootdir)
        else:
            launcher.pytest_args = setup.template.startup.pytest_args
        dist = settled.dist if settled else request.running.dist or "load"
        setup = replace(
            setup.assigning(rootdir=str(rootdir), dist=dist),
            variables_of=lambda unit: sizing.variables(
                sharers, unit.serial and request.mode.runs_tests
            ),
            cold_variables=profile.cold_variables,
            files=tuple(map(found.suite.file_id, found.own_picks)) if sessions else (),
            adapted=profile.assigned,
            sessions=sessions,
            imports_apart=request.mode.imports_apart,
        )
        engine = Engine(
            sizing=sizing,
            tree=tree,
            kept=kept,
            known=known,
            discovered=found,
            planned=planned,
            setup=setup,
            sessions=sessions,
            preloads=preloads,
            began=began,
        )
        # The engine may replace its sessions, so from here on it is the one to close them.
        cleanup.callback(engine.close_sessions)
        on_error.pop_all()
    engine.import_only(set(setup.files))
    return engine


def _open_pool(
    profile: Profile, hardware: Hardware, cleanup: ExitStack, server_cache: ServerCache | None
) -> Pool:
    request, settings = profile.request, profile.settings
    environment = {
        **profile.python.environment,
        **job_variables(hardware.job),
        **hardware.variables,
    }
    python = replace(profile.python, environment=environment)
    if server_cache:
        interrupts = server_cache.interrupts
    else:
        interrupts = cleanup.enter_context(counting_interrupts())
    if request.running.deadline:
        interrupts.deadline = Deadline(request.running.deadline, request.running.began)
    limits = _limits(settings, interrupts.deadline)
    launcher = Launcher(
        python, profile.scratch, settings.fork, limits, profile.notify, server_cache
    )
    launcher.secrets = profile.secrets
    launcher.is_verbose = request.output.verbose > 0
    cleanup.callback(launcher.close)
    monitor = Monitor(settings.memory_limit)
    pool = Pool(launcher, hardware.workers, interrupts, monitor, hardware.leases)
    launcher.measuring = (
        _measuring(profile) if settings.coverage and request.mode.runs_tests else None
    )
    launcher.pytest_args = (*settings.pytest_args, *request.pytest_args)
    return pool


def _limits(settings: Settings, deadline: Deadline) -> Limits:
    grace = min(settings.kill_grace, deadline.grace)
    return Limits(settings.test_timeout, settings.import_timeout, grace)


def _measuring(profile: Profile) -> Measuring:
    require_coverage()
    parts = profile.scratch / "coverage"
    parts.mkdir()
    stated = profile.settings.coverage_source
    source = (os.path.abspath(s) if os.path.isdir(s) and s != "torch" else s for s in stated)
    return Measuring(str(parts / COVERAGE_DATA), tuple(source))


def _ask_script(
    query: ScriptQuery, sizing: Sizing, question: Question, likely: Sequence[Unit]
) -> Answer:
    """Asks a checkout's script, in a fork server that the run can then use.

    `likely` are some of the units that will run, each with the whole path of its file.
    """
    profile, pool = sizing.profile, sizing.pool
    if answer := query.kept(question):
        return answer
    if sizing.hardware.leases or pool.launcher.measuring or not profile.request.mode.runs_tests:
        return query.ask(question, ())
    parallel = [unit for unit in likely if not unit.serial]
    serial = [unit for unit in likely if unit.serial]
    workers = pool.slots if sizing.keeps_servers else sizing.workers(len(likely), len(parallel))
    preloads = profile.preload_finder(profile.project.root)
    servers = [
        (sizing.variables(workers, unit.serial), preloads.layers(Path(unit.file)))
        for unit in (*parallel[:1], *serial[:1])
    ]
    return query.ask(question, servers)


@dataclass(eq=False)
class _SessionStarter:
    """Starts a plain suite's first session, if the profile asks for one during discovery."""

    sizing: Sizing
    setup: WorkerSetup
    sessions: Sessions | None = None
    thread_sharers: int = 0  # The session has divided the cores' threads among so many workers.

    def start(self, search: Search, has_picks: bool) -> Session:
        sizing = self.sizing
        profile, pool, request = sizing.profile, sizing.pool, sizing.profile.request
        likely = likely_files(search.arguments or profile.project.likely_paths, max(2, pool.slots))
        divisible = 0 if "::" in "".join(search.typed) else len(likely)
        workers = sizing.workers(len(likely), divisible) if likely else pool.slots
        self.thread_sharers = sizing.thread_sharers(workers)
        variables = sizing.variables(self.thread_sharers)
        # A server pays only if it starts many sessions.
        is_warm = sizing.keeps_servers or request.mode.imports_apart
        layers = cache(partial(self._layers, likely))
        setup = replace(self.setup, layers_of=lambda _: layers(), variables_of=lambda _: variables)
        rules = session_rules(profile, sizing.hardware, search)
        is_narrowed_later = (
            sizing.keeps_servers or request.selection.is_by_change or request.selection.last_failed
        )
        # An import that hangs must not keep a run with a deadline from knowing its files.
        lists_first = has_picks or request.running.deadline or is_narrowed_later
        if lists_first or request.sharding.has_peers or not request.mode.is_reported:
            rules = replace(rules, waits_for_picks=True)
        pool.launcher.pytest_args = (
            *search.arguments,
            *setup.template.startup.pytest_args,
            *search.options,
        )
        self.sessions = Sessions(pool, replace(setup, is_cold=not is_warm), rules)
        return self.sessions.await_files()

    def close(self) -> None:
        if self.sessions:
            self.sessions.close()

    def _layers(self, likely: Sequence[Path]) -> tuple[Layer, ...]:
        profile = self.sizing.profile
        sample = likely[0] if likely else profile.project.default_paths[0]
        preloads = profile.preload_finder(profile.project.home)
        layers = preloads.layers(sample, bool(self.setup.template.startup.backend_module))
        if find_spec("pytest_cov"):  # It does not count what has been imported before it starts.
            return tuple(takewhile(lambda x: x.module not in profile.settings.preload, layers))
        return layers
