"""Holds what every command that looks at tests starts from: the suite, the plan and the pool."""

import os
import re
import time
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from testrunner.discovery.preloads import PreloadFinder, learned_layers
from testrunner.engine.planner import PlannedShard, plan_shard
from testrunner.engine.profiles.base import Discovered
from testrunner.engine.sizing import Sizing
from testrunner.execution.processes.sessions import Sessions
from testrunner.execution.unit_batch import Collection
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.ids import TestId
from testrunner.model.units import WHOLE, Unit, whole_files
from testrunner.planning.plan import Plan
from testrunner.protocol.with_server import Layer
from testrunner.protocol.with_session import SessionConfigured
from testrunner.settings.expected_failures import ExpectedFailures
from testrunner.support.disk.kept import Kept
from testrunner.support.seeds import varied
from testrunner.support.source.repository import Repository

_SLOTS_NAME = re.compile(r"\[gw\d+\]$")


class Engine:
    """`startup.open_engine` builds one. Only its own methods change its fields."""

    def __init__(
        self,
        *,
        sizing: Sizing,
        tree: Repository,
        kept: Kept,
        known: ExpectedFailures,
        discovered: Discovered,
        planned: PlannedShard,
        setup: WorkerSetup,
        sessions: Sessions | None,
        preloads: PreloadFinder,
        began: float,
    ) -> None:
        self.profile = profile = sizing.profile
        self.request = profile.request
        self.project = profile.project
        self.settings = profile.settings
        self.notify = profile.notify
        self.secrets = profile.secrets
        self.hardware = sizing.hardware
        self.pool = sizing.pool
        self.tree = tree
        self.kept = kept
        self.known = known
        self.discovered = discovered
        self.plan, self.shard, self.units = planned
        self.setup = replace(setup, layers_of=self._layers)
        self.sessions = sessions  # Only a plain suite has them.
        self.began = began
        self._sizing = sizing
        self._preloads = preloads
        is_in_ini_file = bool(self.settled and self.settled.are_slots_in_ini_file)
        self.are_slots_asked_for = self.settings.jobs is not None or is_in_ini_file

    @property
    def settled(self) -> SessionConfigured | None:
        return self.sessions.settled if self.sessions else None

    def import_only(self, files: Container[str]) -> None:
        """Tells the session which files to import.

        If the run takes all that the session finds, the session has not waited to be told.
        """
        if self.sessions and self.sessions.rules.waits_for_picks:
            file_id, picks = self.discovered.suite.file_id, self.discovered.own_picks
            if self.setup.template.placement.dist == "each":  # A session has one id for all slots.
                picks = {f: tuple(_SLOTS_NAME.sub("", name) for name in picks[f]) for f in picks}
            self.sessions.picks = {str(f): picks[f] for f in picks if file_id(f) in files}

    def catch_up(self) -> None:
        """Plans again after a wait. Nothing that the session or a server uses has changed."""
        self.restart_clock()
        self.plan, self.shard, self.units = plan_shard(
            self.profile, self.hardware.job, self.discovered, self.settled, self.pool.slots
        )
        self._preloads = self.profile.preload_finder(self.discovered.suite.rootdir)
        self.setup = self.setup.assigning(began=time.time())

    def restart_clock(self) -> None:
        self.began = time.monotonic()

    def use_one_slot(self) -> None:
        self.pool.slots = 1

    def adopt_plan(self, published: Plan) -> None:
        """Takes from a build's plan only how the files that are found here are cut."""
        here = {unit.file: unit for unit in self.plan.shards[0]}
        (units,) = published.shards
        own = tuple(replace(here[u.file], part=u.part, estimate=u.estimate) for u in units)
        self.plan = replace(self.plan, shards=(own,))
        self.units = self.profile.launched(own, own)

    def adopt_recorded_shard(self, recorded: PlannedShard) -> None:
        """Takes the plan and the units of a recorded run. All of its tests must be found."""
        self.plan = replace(recorded.plan, job=self.plan.job)
        self.shard = recorded.shard
        self.units = recorded.units
        self.setup = self.setup.assigning(requires_all=True)

    @property
    def jobs(self) -> int:
        return self._sizing.workers_for(self.units)

    def collect(
        self, units: Sequence[Unit], explain: bool = False, until_one_test: bool = False
    ) -> Collection:
        """Imports the files in workers to learn all their tests, whatever part a unit takes."""
        found, setup = Collection(), self.setup.assigning(explain=explain)
        files = whole_files(units)
        batch = found.fill(self.pool, setup, files, lambda: until_one_test and bool(found.tests))
        self.pool.raise_if_cut_off(batch)
        return found

    def has_any(self, units: Sequence[Unit]) -> bool:
        """Whether the units have a test, or an error that a run would report."""
        found = self.collect(units, until_one_test=True)
        return bool(found.tests) or any(ending.error for ending in found.endings.values())

    @property
    def seed(self) -> int:
        return self.setup.template.seed

    def next_round(self) -> None:
        """Prepares a repetition. Plugins draw new seeds, as does the runner if none is stated."""
        if self.settings.seed is None:
            self.setup = self.setup.assigning(seed=varied(self.seed, 1))
        if self.sessions:
            self._replace_sessions(self.sessions.anew(self.seed))

    def go_on_with_trials(self, *more_arguments: str) -> None:
        """Prepares for trials after a run, which has ended its session."""
        self.setup = self.setup.with_arguments(*more_arguments)
        if self.sessions:
            self._replace_sessions(self.sessions.for_trials(more_arguments))

    def close_sessions(self) -> None:
        if self.sessions:
            self.sessions.close()

    def _replace_sessions(self, sessions: Sessions) -> None:
        self.sessions = sessions
        self.setup = replace(self.setup, sessions=sessions)

    def chosen_targets(self) -> list[str]:
        """Returns the project's own files, or the ids that were asked for in them."""
        picks = self.discovered.own_picks
        return [str(TestId(str(file), name)) for file in picks for name in picks[file] or [""]]

    def is_empty_an_error(self) -> bool:
        """Whether having no tests means exit code 5. Another shard may have the job's tests."""
        if not self.profile.needs_tests:
            return False
        own = {unit.file for unit in self.units if unit.part == WHOLE}
        others = [unit for shard in self.plan.shards for unit in shard if unit.file not in own]
        return not self.has_any(others)

    def _layers(self, unit: Unit) -> tuple[Layer, ...]:
        """Returns what the unit's fork server preloads."""
        if self.sessions and not unit.launch.other_root_path:
            return self.sessions.setup.layers_of(unit) if self.request.mode.imports_apart else ()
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
        with self.notify.errors_as_notices():
            imports = self.profile.history.imports(self.plan.job.name)
        return learned_layers(imports, (unit.file for unit in self.units))
