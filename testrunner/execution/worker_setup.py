"""All that decides how a unit's worker is started, and what it is told."""

import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from testrunner.execution.fork_client import Process, Variables
from testrunner.execution.leases import Lease
from testrunner.execution.queue import Work
from testrunner.execution.undo.restorer import Restorer
from testrunner.model import LONGEST_UNIT, Unit
from testrunner.protocol.places import Cursor, Workplace
from testrunner.protocol.to_worker import Assignment, Task
from testrunner.protocol.with_server import Depth, Layer
from testrunner.support.seeds import collection_seed


@dataclass(frozen=True)
class WorkerSetup:
    scratch: Path
    logs: Path | None  # The report's directory for them.
    template: Assignment  # Its seed is the run's.
    layers_of: Callable[[Unit], tuple[Layer, ...]] = lambda unit: ()
    variables_of: Callable[[Unit], Variables] = lambda unit: ()
    adapted: Callable[[Unit, Assignment], Assignment] = lambda unit, rules: rules
    is_cold: bool = False
    relays: bool = False  # Reports, to the lead session.
    cold_variables: Variables = ()  # For the cold trial of a failure, to make it say more.
    files: tuple[str, ...] = ()  # Those that plain pytest would import into one process.
    lead: str = ""  # Tells the lead session from those of other rounds,
    leads_arguments: tuple[str, ...] | None = None  # and with these, a session starts as it did.
    divides: bool = False  # Idle workers may join those of long units.
    reuses_files: bool = True  # Forks of a collected file may do work on it that follows.
    restorer: Restorer | None = None  # It puts files back after each batch of probes.
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def runs_tests(self) -> bool:
        return self.template.task.runs_tests

    def assigning(self, **changes: Any) -> "WorkerSetup":
        return replace(self, template=replace(self.template, **changes))

    def with_arguments(self, *more: str) -> "WorkerSetup":
        return self.assigning(pytest_args=(*self.template.pytest_args, *more))

    def without_reset(self) -> "WorkerSetup":
        """Nor isolation, so that the tests of a file share all that they would under pytest."""
        return self.assigning(reset=False, isolates=False)

    def undone_by(self, restorer: Restorer) -> "WorkerSetup":
        return replace(self.assigning(undo=restorer.record, kept=restorer.kept), restorer=restorer)

    def uses_of(self, log: str) -> str:
        """Where the worker with this log notes what it uses."""
        return str(self.scratch / f"{Path(log).name}.uses")

    def files_beside(self, unit: Unit) -> tuple[str, ...]:
        """Those that plain pytest would import into one process with its file."""
        return () if unit.launch.abroad else self.files

    def variables(self, unit: Unit) -> Variables:
        more = self.cold_variables if self.is_cold else ()
        return (*self.variables_of(unit), *unit.launch.variables, *more)

    def for_worker(self, work: Work, lease: Lease, slot: int) -> tuple[Process, Assignment]:
        unit, number = work.unit, next(self._numbers)
        name = re.sub(r"[^\w-]+", ".", unit.file.removesuffix(".py"), flags=re.ASCII).strip(".")
        log_name = f"{number:04}-{name[-120:]}.log"
        template = self.adapted(unit, self.template)
        depths = self._depths(work, template)
        is_as_lead = template.leading or template.pytest_args == self.leads_arguments
        is_sequel = self.reuses_files and (work.is_owed or work.probe)
        imports = (unit.imports or (unit.file,), work.probe.only_imports if work.probe else ())
        process = Process(
            workplace=str(self.scratch / f"worker-{number}"),
            log=str(self.scratch / log_name),
            public_log=str(self.logs / log_name) if self.logs else "",
            variables=(*self.variables(unit), *lease.variables),
            layers=self.layers_of(unit),
            must_be_cold=self.is_cold or bool(unit.launch.wrapper or unit.launch.handler),
            wrapper=unit.launch.wrapper,
            file=unit.file,
            slot=slot,
            session=(
                self.lead,
                template.task is Task.COLLECT,
                None if is_as_lead else template.pytest_args,
            ),
            collection=(unit.file, unit.select, imports, unit.takes_imports, unit.launch),
            takes=tuple(depth for depth in reversed(depths) if is_sequel or depth is Depth.START),
        )
        is_noting = template.tops and template.task in (Task.RUN, Task.LEAD) and not work.probe
        if work.replays:
            template = replace(template, task=Task.REPLAY, relay=work.replays.relay)
        elif self.relays and template.led:
            template = replace(template, relay=template.led.desk.relay(process.log))
        return process, replace(
            template,
            unit=unit,
            slot=slot,
            seed=_seed_for(unit.file, template.seed),
            import_seed=_seed_for(unit.file, collection_seed(template.seed)),
            start_seed=collection_seed(template.seed),
            parks=depths,
            log=process.log,
            workplace=Workplace(process.workplace),
            probe=work.probe,
            uses=self.uses_of(process.log) if is_noting else "",
            cursor=self._cursor(work, number),
            leased=0 if work.probe or not self.template.isolates else len(lease.ids),
            sees_others=lease.shows_others,
        )

    def _cursor(self, work: Work, number: int) -> Cursor | None:
        if work.joins:
            return work.joins.cursor
        unit, is_plain = work.unit, not (work.probe or work.check or work.replays)
        is_free = unit.may_divide and not (unit.serial or unit.slot is not None)
        if self.divides and is_plain and is_free and (self.template.reset or unit.is_joint):
            return Cursor(
                str(self.scratch / f"cursor-{number}"),
                None,
                math.inf if unit.is_joint else LONGEST_UNIT,
            )
        return None

    def _depths(self, work: Work, rules: Assignment) -> tuple[Depth, ...]:
        """At which its process is like those of other work."""
        launch = work.unit.launch
        is_special = work.replays or launch.steps or launch.path or rules.is_bare or rules.measuring
        if is_special or rules.task not in (Task.LEAD, Task.COLLECT, Task.RUN):
            return ()
        depths = (Depth.START,) * bool(rules.led or rules.leading)
        return depths + (Depth.FILE,) * (rules.task is Task.RUN and self.reuses_files)


def _seed_for(file: str, seed: int) -> int:
    """The same for a file wherever it runs, and different between files."""
    return zlib.crc32(f"{seed}:{file}".encode(errors="replace"))
