"""All that decides how a unit's worker is started, and what it is told."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from testrunner.execution.leases import Lease
from testrunner.execution.processes.fork_client import Process, Variables
from testrunner.execution.undo.restorer import Restorer
from testrunner.execution.work_queue import Work
from testrunner.metadata import WITHIN_A_FILE
from testrunner.model.units import LONGEST_UNIT, Unit
from testrunner.protocol.places import Cursor, Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Layer
from testrunner.support.records import frozen


class Sessions(Protocol):
    """A plain suite's pytest sessions, which give its workers their processes."""

    def serve(self, rules: Assignment, imports: tuple[str, ...], process: Process) -> None: ...

    def has_state_of(self, host: str) -> bool: ...

    def for_one_trial(self, imports: tuple[str, ...]) -> Assignment: ...


@frozen
class WorkerSetup:
    scratch: Path
    logs: Path | None  # The report's directory for logs.
    template: Assignment  # Its seed is the run's.
    layers_of: Callable[[Unit], tuple[Layer, ...]] = lambda unit: ()
    variables_of: Callable[[Unit], Variables] = lambda unit: ()
    adapted: Callable[[Unit, Assignment], Assignment] = lambda unit, rules: rules
    is_cold: bool = False
    sessions: Sessions | None = None
    start_by: Callable[[Process], None] | None = None  # Forks a slot's session from the first one.
    imports_apart: bool = False  # A session is to import only the files that the unit names.
    # pytest's reports are relayed to the session. Otherwise all work is a trial.
    relays: bool = False
    cold_variables: Variables = ()  # These make the cold trial of a failure say more.
    files: tuple[str, ...] = ()  # The files that plain pytest would import into one process.
    divides: bool = False  # Idle workers may join those of long units.
    reuses_files: bool = True  # Forks of a collected file may do work on it that follows.
    restorer: Restorer | None = None  # It puts files back after each batch of probes.
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def runs_tests(self) -> bool:
        return self.template.task.runs_tests

    def assigning(self, **changes: Any) -> "WorkerSetup":
        return replace(self, template=self.template.with_fields(**changes))

    def with_arguments(self, *more: str) -> "WorkerSetup":
        return self.assigning(pytest_args=(*self.template.startup.pytest_args, *more))

    def without_reset(self) -> "WorkerSetup":
        """Turn off reset and isolation, so that a file's tests share all that they do in pytest."""
        return self.assigning(reset=False, isolates=False)

    def undone_by(self, restorer: Restorer) -> "WorkerSetup":
        return replace(self.assigning(undo=restorer.record, kept=restorer.kept), restorer=restorer)

    def uses_of(self, log: str) -> str:
        """Where the worker with this log notes what it uses."""
        return str(self.scratch / f"{Path(log).name}.uses")

    def relay_of(self, log: str) -> str:
        """Where the worker with this log leaves pytest's reports."""
        return str(self.scratch / f"{Path(log).name}.reports")

    def sessions_of(self, unit: Unit) -> Sessions | None:
        """Return the sessions that serve the unit, or None if it starts one of its own."""
        return None if unit.launch.other_root_path else self.sessions

    def imports_of(self, unit: Unit) -> tuple[str, ...]:
        """Return the files that the unit's session imports. Empty means all files of the run."""
        return (unit.imports or (unit.file,)) if self.imports_apart else ()

    def variables(self, unit: Unit) -> Variables:
        more = self.cold_variables if self.is_cold else ()
        return (*self.variables_of(unit), *unit.launch.variables, *more)

    def for_worker(self, work: Work, lease: Lease, slot: int) -> tuple[Process, Assignment]:
        unit = work.unit
        number = next(self._numbers)
        name = re.sub(r"[^\w-]+", ".", unit.file.removesuffix(".py"), flags=re.ASCII).strip(".")
        log_name = f"{number:04}-{name[-120:]}.log"
        template = self.adapted(unit, self.template)
        sessions = self.sessions_of(unit)
        is_host = template.task is Task.HOST
        is_reused = self._is_worth_a_host(work, template)
        collection = None
        if is_reused:
            collection = (unit.file, unit.select, unit.launch, template.startup.pytest_args)
        process = Process(
            workplace=str(self.scratch / f"worker-{number}"),
            log=str(self.scratch / log_name),
            public_log=str(self.logs / log_name) if self.logs else "",
            variables=(*self.variables(unit), *lease.variables),
            layers=() if self.is_cold else self.layers_of(unit),
            must_be_cold=self.is_cold or bool(unit.launch.wrapper or unit.launch.handler),
            wrapper=unit.launch.wrapper,
            file=unit.file,
            start_by=self.start_by,
            collection=collection,
            takes_host=is_reused and bool(work.is_owed or work.probe),
            may_host=is_reused or is_host,
        )
        notes_uses = (
            template.tracing.tops and (template.task is Task.RUN or is_host) and not work.probe
        )
        is_relayed = bool(sessions and self.relays)
        rules = template.with_fields(
            unit=unit,
            slot=slot,
            log=process.log,
            workplace=Workplace(process.workplace),
            probe=work.probe,
            relay=self.relay_of(process.log) if is_relayed else "",
            keeps_order=template.placement.keeps_order and is_relayed,
            always_drops=template.separation.always_drops or unit.isolation in WITHIN_A_FILE,
            uses=self.uses_of(process.log) if notes_uses else "",
            cursor=self._cursor(work, number),
            leased=0 if work.probe or not self.template.separation.isolates else len(lease.ids),
            sees_others=lease.shows_others,
        )
        if sessions:
            process.start_by = partial(sessions.serve, rules, self.imports_of(unit))
        return process, rules

    def _cursor(self, work: Work, number: int) -> Cursor | None:
        if work.joins:
            return work.joins.cursor
        unit = work.unit
        is_plain = not (work.probe or work.check)
        is_free = unit.may_divide and not (unit.serial or unit.slot is not None)
        is_separable = self.template.separation.reset or unit.is_joint
        if not (self.divides and is_plain and is_free and is_separable):
            return None
        longest = math.inf if unit.is_joint else LONGEST_UNIT
        return Cursor(str(self.scratch / f"cursor-{number}"), None, longest)

    def _is_worth_a_host(self, work: Work, rules: Assignment) -> bool:
        """Only a script's session may end once for each fork: others may have moved files aside."""
        launch = work.unit.launch
        is_special = launch.steps or launch.path or rules.startup.measuring
        is_script = rules.conventions.runs_scripts and rules.task is Task.RUN
        return is_script and self.reuses_files and not is_special
