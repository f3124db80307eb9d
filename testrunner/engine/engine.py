"""What every command that looks at tests starts from: the suite, the plan and the pool."""

import os
import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

from testrunner.discovery.preloads import PreloadFinder, learned_layers, likely_files
from testrunner.discovery.suite import Picks
from testrunner.engine.hardware import Hardware
from testrunner.engine.planner import make_plan
from testrunner.engine.profiles import profile_of
from testrunner.engine.profiles.base import Profile
from testrunner.engine.request import Request
from testrunner.engine.templates import expected_failures, session_rules, worker_template
from testrunner.execution.deadline import Deadline
from testrunner.execution.limits import Limits
from testrunner.execution.monitor import Monitor
from testrunner.execution.pool import Pool
from testrunner.execution.processes.fork_client import Variables
from testrunner.execution.processes.interpreter import job_variables, thread_variables
from testrunner.execution.processes.interrupts import counting_interrupts
from testrunner.execution.processes.launcher import Launcher
from testrunner.execution.processes.script_query import ScriptQuery
from testrunner.execution.processes.server_cache import ServerCache
from testrunner.execution.processes.session import Session
from testrunner.execution.processes.sessions import Sessions
from testrunner.execution.undo.undo_record import recover
from testrunner.execution.unit_batch import Collection
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.metadata import Isolation
from testrunner.model import WHOLE, Unit, whole_files
from testrunner.protocol.to_worker import Assignment
from testrunner.protocol.with_script import Answer, Question
from testrunner.protocol.with_server import Layer, Measuring
from testrunner.protocol.with_session import Search, SessionConfigured
from testrunner.reporting.coverage import require_coverage
from testrunner.reporting.layout import COVERAGE_DATA
from testrunner.settings.model import Settings
from testrunner.support.disk.kept import Kept
from testrunner.support.disk.scratch import scratch_directory
from testrunner.support.notices import Notices
from testrunner.support.quantities import ALL_CORES
from testrunner.support.resources import usable_cores
from testrunner.support.seeds import varied
from testrunner.support.source.repository import Repository

_WORKERS_FOR_A_FILE = 4
_SLOTS_NAME = re.compile(r"\[gw\d+\]$")


@contextmanager
def open_engine(
    request: Request, holds_notes: bool = False, server_cache: ServerCache | None = None
) -> Iterator["Engine"]:
    """Notes that are held wait for a run's event stream."""
    with open_profile(request, holds_notes, server_cache) as profile, ExitStack() as cleanup:
        yield Engine(profile, cleanup, server_cache)


@contextmanager
def open_profile(
    request: Request, holds_notes: bool = False, server_cache: ServerCache | None = None
) -> Iterator[Profile]:
    """This starts no session of the suite's yet."""
    notify = Notices(holds_notes)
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


def _limits(settings: Settings, deadline: Deadline) -> Limits:
    grace = min(settings.kill_grace, deadline.grace)
    return Limits(settings.test_timeout, settings.import_timeout, grace)


class Engine:
    def __init__(
        self, profile: Profile, cleanup: ExitStack, server_cache: ServerCache | None
    ) -> None:
        self.profile, self.began, self._is_kept_warm = profile, time.monotonic(), bool(server_cache)
        self.request = request = profile.request
        self.project, self.settings, self.notify = profile.project, profile.settings, profile.notify
        self.secrets = profile.secrets
        self.tree = Repository(self.project.home)
        recover(self.project.state, self.notify)
        self.kept = Kept.new(self.project.state)
        self.hardware = hardware = Hardware(profile)
        self.known = expected_failures(profile, hardware)
        python, settings = profile.python, profile.settings
        of_the_job = {**job_variables(hardware.job), **hardware.variables}
        python = replace(python, environment={**python.environment, **of_the_job})
        interrupts = (
            server_cache.interrupts
            if server_cache
            else cleanup.enter_context(counting_interrupts())
        )
        if request.deadline:
            interrupts.deadline = Deadline(request.deadline, request.began)
        limits = _limits(settings, interrupts.deadline)
        launcher = Launcher(
            python, profile.scratch, settings.fork, limits, self.notify, server_cache
        )
        launcher.secrets = self.secrets
        launcher.is_verbose = request.verbose > 0
        cleanup.callback(launcher.close)
        monitor = Monitor(settings.memory_limit)
        self.pool = Pool(launcher, hardware.workers, interrupts, monitor, hardware.leases)
        launcher.measuring = self._measuring() if settings.coverage and request.runs_tests else None
        launcher.pytest_args = (*settings.pytest_args, *request.pytest_args)
        self._asker = ScriptQuery(self.pool, profile.scratch, self.project.state)
        profile.consult(self._ask)
        self.settings = settings = profile.settings
        launcher.limits = _limits(settings, interrupts.deadline)
        self.setup = WorkerSetup(profile.scratch, None, self._template())
        launcher.most_servers += self.setup.template.placement.leasable
        if request.is_interactive and request.runs_tests:
            launcher.use_foreground()

        self.sessions: Sessions | None = None  # Those of a plain suite.
        cleanup.callback(self._close_sessions)
        self._sharers = 0  # Of the cores' threads.
        self.discovered = found = profile.discover(self._start_session)
        if self.settled and self.settled.slots != self.pool.slots:
            self.pool.slots, self._sharers = self.settled.slots, 0
        self.are_slots_asked_for = settings.jobs is not None or bool(
            self.settled and self.settled.are_slots_in_ini_file
        )
        self._make_plan()
        self._sharers = self._sharers or self._sharers_for(self.jobs)

        self._preloads = self._preload_finder(found.suite.rootdir)
        setup = self.setup.with_arguments(*found.pytest_args, *profile.location(found.configured))
        if not self.sessions:
            launcher.pytest_args = setup.template.startup.pytest_args
        dist = self.settled.dist if self.settled else request.dist or "load"
        self.setup = replace(
            setup.assigning(rootdir=str(found.suite.rootdir), dist=dist),
            layers_of=self._layers,
            variables_of=lambda u: self._variables(self._sharers, u.serial and request.runs_tests),
            cold_variables=profile.cold_variables,
            files=tuple(map(found.suite.file_id, self._own_picks)) * profile.is_one_session,
            adapted=profile.assigned,
            sessions=self.sessions,
            imports_apart=request.imports_apart,
        )
        if self.sessions:
            self.sessions.root = str(found.suite.rootdir)
        self.import_only(set(self.setup.files))

    @property
    def settled(self) -> SessionConfigured | None:
        return self.sessions.settled if self.sessions else None

    def import_only(self, files: Container[str]) -> None:
        """Unless the session has not waited to be told, since the run takes all that it finds."""
        if self.sessions and self.sessions.rules.waits_for_picks:
            file_id, picks = self.discovered.suite.file_id, self._own_picks
            if self.setup.template.placement.dist == "each":  # A session has one id for all slots.
                picks = {f: tuple(_SLOTS_NAME.sub("", name) for name in picks[f]) for f in picks}
            self.sessions.picks = {str(f): picks[f] for f in picks if file_id(f) in files}

    def _ask(self, question: Question, likely: Sequence[Unit]) -> Answer:
        """`likely` are some of the units that will run, each with the whole path of its file."""
        if answer := self._asker.kept(question):
            return answer
        if self.hardware.leases or self.pool.launcher.measuring or not self.request.runs_tests:
            return self._asker.ask(question, ())
        dividing = sum(not unit.serial for unit in likely)
        workers = self.pool.slots if self._is_kept_warm else self._workers(len(likely), dividing)
        preloads = self._preload_finder(self.project.root)
        servers = [
            (self._variables(workers, unit.serial), preloads.layers(Path(unit.file)))
            for serial in (False, True)
            for unit in [unit for unit in likely if unit.serial is serial][:1]
        ]
        return self._asker.ask(question, servers)

    def _make_plan(self) -> None:
        request = self.request
        dist = self.settled.dist if self.settled else request.dist
        keeps_files = dist in ("loadfile", "loadscope")
        self.plan = make_plan(self.profile, self.hardware.job, self.discovered, keeps_files)
        self.shard = (request.shard or 1, len(self.plan.shards))
        everything = [unit for shard in self.plan.shards for unit in shard]
        own = self.plan.shards[request.shard - 1] if request.shard else everything
        self.units = self.profile.launched(everything, own)
        if dist == "each":
            self.units = _on_each_slot(self.units, self.pool.slots)

    def catch_up(self) -> None:
        """After a wait, in which nothing has changed that the session or a server has used."""
        self.began = time.monotonic()
        self._make_plan()
        self._preloads = self._preload_finder(self.discovered.suite.rootdir)
        self.setup = self.setup.assigning(began=time.time())

    @property
    def jobs(self) -> int:
        dividing = sum(unit.may_divide and not unit.serial for unit in self.units)
        return self._workers(len(self.units), dividing)

    def _workers(self, units: int, dividing: int) -> int:
        """They share the cores' threads, so a file that is not divided after all keeps some."""
        for_each = _WORKERS_FOR_A_FILE if self.settings.jobs == ALL_CORES else self.pool.slots
        return max(1, min(self.pool.slots, units + dividing * (for_each - 1)))

    def _sharers_for(self, workers: int) -> int:
        if self.request.threads_as_on:
            return self.request.threads_as_on[1]
        # A server's threads are fixed, so one that is kept has to suit a run of any size.
        return self.pool.slots if self._is_kept_warm else workers

    def collect(
        self, units: Sequence[Unit], explain: bool = False, until_one_test: bool = False
    ) -> Collection:
        """Import the files in workers, to learn their tests, whatever part a unit takes."""
        found, setup = Collection(), self.setup.assigning(explain=explain)
        files = whole_files(units)
        batch = found.fill(self.pool, setup, files, lambda: until_one_test and bool(found.tests))
        self.pool.raise_if_cut_off(batch)
        return found

    def has_any(self, units: Sequence[Unit]) -> bool:
        """A test, or an error that a run would report."""
        found = self.collect(units, until_one_test=True)
        return bool(found.tests) or any(ending.error for ending in found.endings.values())

    @property
    def seed(self) -> int:
        return self.setup.template.seed

    def next_round(self) -> None:
        """Plugins draw their seeds anew, and so does the runner unless one is stated."""
        if self.settings.seed is None:
            self.setup = self.setup.assigning(seed=varied(self.seed, 1))
        if self.sessions:
            self._replace_sessions(self.sessions.anew(self.seed))

    def go_on_with_trials(self, *more_arguments: str) -> None:
        """After a run, which has ended its session."""
        self.setup = self.setup.with_arguments(*more_arguments)
        if self.sessions:
            self._replace_sessions(self.sessions.for_trials(more_arguments))

    def _close_sessions(self) -> None:
        if self.sessions:
            self.sessions.close()

    def _replace_sessions(self, sessions: Sessions) -> None:
        self.sessions, self.setup = sessions, replace(self.setup, sessions=sessions)

    @property
    def _own_picks(self) -> Picks:
        """Those of other roots are never in a session with them."""
        suite, picks = self.discovered.suite, self.discovered.picks
        return {file: inner for file, inner in picks.items() if not suite.other_root_of(file)}

    def chosen_targets(self) -> list[str]:
        """The project's own files, or the ids that were asked for in them."""
        pairs = (
            (file, inner) for file, select in self._own_picks.items() for inner in select or [""]
        )
        return [f"{file}::{inner}" if inner else str(file) for file, inner in pairs]

    def is_empty_an_error(self) -> bool:
        """Whether having no tests means exit code 5. Another shard may have the job's tests."""
        if not self.profile.needs_tests:
            return False
        own = {unit.file for unit in self.units if unit.part == WHOLE}
        others = [unit for shard in self.plan.shards for unit in shard if unit.file not in own]
        return not self.has_any(others)

    def _template(self) -> Assignment:
        request, stated = self.request, self.settings.stated
        return worker_template(self.profile, self.hardware, self.known).with_fields(
            measuring=self.pool.launcher.measuring,
            kept=self.kept,
            always_drops="isolation" in stated and self.settings.isolation is not Isolation.NONE,
            has_terminal=request.is_interactive and request.runs_tests,
            why_not_fork=self.pool.launcher.why_not_fork,
            tops=self.tree.spellings if request.is_reported and not request.has_peers else (),
        )

    def _measuring(self) -> Measuring:
        require_coverage()
        (parts := self.profile.scratch / "coverage").mkdir()
        stated = self.settings.coverage_source
        source = (os.path.abspath(s) if os.path.isdir(s) and s != "torch" else s for s in stated)
        return Measuring(str(parts / COVERAGE_DATA), tuple(source))

    def _start_session(self, search: Search, has_picks: bool) -> Session:
        request, pool = self.request, self.pool
        likely = likely_files(search.arguments or self.project.likely_paths, max(2, pool.slots))
        dividing = len(likely) * ("::" not in "".join(search.typed))
        workers = self._workers(len(likely), dividing) if likely else pool.slots
        self._sharers = self._sharers_for(workers)
        variables = self._variables(self._sharers)
        # A server pays only if it starts many sessions.
        is_warm = self._is_kept_warm or request.imports_apart
        layers = cache(partial(self._layers_for_sessions, likely))
        setup = replace(self.setup, layers_of=lambda _: layers(), variables_of=lambda _: variables)
        rules = session_rules(self.profile, self.hardware, search)
        is_narrowed_later = self._is_kept_warm or request.is_by_change or request.last_failed
        # An import that hangs must not keep a run with a deadline from knowing its files.
        has_picks |= bool(request.deadline)
        if has_picks or is_narrowed_later or request.has_peers or not request.is_reported:
            rules = replace(rules, waits_for_picks=True)
        pool.launcher.pytest_args = (
            *search.arguments,
            *setup.template.startup.pytest_args,
            *search.options,
        )
        self.sessions = Sessions(pool, replace(setup, is_cold=not is_warm), rules)
        return self.sessions.await_files()

    def _layers_for_sessions(self, likely: Sequence[Path]) -> tuple[Layer, ...]:
        sample = likely[0] if likely else self.project.default_paths[0]
        preloads = self._preload_finder(self.project.home)
        layers = preloads.layers(sample, bool(self.setup.template.startup.backend_module))
        if find_spec("pytest_cov"):  # It does not count what has been imported before it starts.
            return tuple(takewhile(lambda x: x.module not in self.settings.preload, layers))
        return layers

    def _layers(self, unit: Unit) -> tuple[Layer, ...]:
        if self.sessions and not unit.launch.abroad:
            return self.sessions.setup.layers_of(unit) if self.request.imports_apart else ()
        rules = self.setup.template
        path = Path(os.path.normpath(os.path.join(rules.rootdir, unit.files[0])))
        is_special = unit.launch.path or unit.launch.handler
        layers = (
            () if is_special else self._preloads.layers(path, bool(rules.startup.backend_module))
        )
        if rules.startup.measuring and any(
            s.partition(".")[0] == "torch" for s in rules.startup.measuring.source
        ):
            # What is preloaded on a guess must not count as covered.
            certain = (layer for layer in layers if layer.module != "torch._dynamo")
            return tuple(replace(layer, dependencies_of=()) for layer in certain)
        if any(layer.module == "torch._dynamo" for layer in layers):
            return (*layers, *self._learned_layers.get(unit.file, ()))
        return layers

    @cached_property
    def _learned_layers(self) -> dict[str, tuple[Layer, ...]]:
        imports = {}
        with self.notify.instead_of_errors():
            imports = self.profile.history.imports(self.plan.job.name)
        return learned_layers(imports, (unit.file for unit in self.units))

    def _variables(self, workers: int, is_alone: bool = False) -> Variables:
        """What a worker is told about how many run beside it."""
        cores = self.request.threads_as_on[0] if self.request.threads_as_on else usable_cores()
        threads = thread_variables(
            self.profile.python.environment, cores, 1 if is_alone else workers
        )
        on_card = 0 if is_alone else self.hardware.on_one_card(workers)
        return (*threads.items(), *(self.profile.sharing_variables(on_card) * (on_card > 1)))

    def _preload_finder(self, top: Path) -> PreloadFinder:
        places = (root := self.project.root, *root.parents)
        outside_package = next(p for p in places if not (p / "__init__.py").is_file())
        search_path = dict.fromkeys([root, outside_package, top, top / "src"])
        return PreloadFinder(self.settings.preload, top, list(search_path))


def _on_each_slot(units: Sequence[Unit], slots: int) -> tuple[Unit, ...]:
    """For `--dist each`. The ids of the tests end with the slot's name."""
    return tuple(
        replace(unit, slot=slot, launch=replace(unit.launch, variant=f"gw{slot}"))
        for unit in units
        for slot in range(slots)
    )
