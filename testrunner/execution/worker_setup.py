"""All that decides how a unit's worker is started, and what it is told."""

import itertools
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from testrunner.execution.fork_client import Process, Variables
from testrunner.execution.leases import Lease
from testrunner.execution.queue import Work
from testrunner.model import Unit
from testrunner.protocol import Assignment, Layer, Task, Workplace


@dataclass(frozen=True)
class WorkerSetup:
    scratch: Path
    logs: Path
    template: Assignment  # Its seed is the run's.
    layers_of: Callable[[Unit], tuple[Layer, ...]] = lambda unit: ()
    variables_of: Callable[[Unit], Variables] = lambda unit: ()
    is_cold: bool = False
    relays: bool = False  # Reports, to the lead session.
    cold_variables: Variables = ()  # For the cold trial of a failure, to make it say more.
    files: tuple[str, ...] = ()  # Those that plain pytest would import into one process.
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

    def variables(self, unit: Unit) -> Variables:
        more = self.cold_variables if self.is_cold else ()
        return (*self.variables_of(unit), *unit.launch.variables, *more)

    def for_worker(self, work: Work, lease: Lease, slot: int) -> tuple[Process, Assignment]:
        unit, number = work.unit, next(self._numbers)
        name = re.sub(r"[^\w-]+", ".", unit.file.removesuffix(".py"), flags=re.ASCII).strip(".")
        process = Process(
            workplace=str(self.scratch / f"worker-{number}"),
            log=str(self.logs / f"{number:04}-{name[-120:]}.log"),
            variables=(*self.variables(unit), *lease.variables),
            layers=self.layers_of(unit),
            must_be_cold=self.is_cold or bool(unit.launch.wrapper),
            wrapper=unit.launch.wrapper,
        )
        template = self.template
        if work.replays:
            template = replace(template, task=Task.REPLAY, relay=work.replays.relay)
        elif self.relays and template.led:
            template = replace(template, relay=template.led.desk.relay(process.log))
        return process, replace(
            template,
            unit=unit,
            slot=slot,
            # The same for a file wherever and whenever it runs, and different between files.
            seed=zlib.crc32(f"{self.template.seed}:{unit.file}".encode(errors="replace")),
            log=process.log,
            workplace=Workplace(process.workplace),
            probe=work.probe,
            leased=0 if work.probe or not self.template.isolates else len(lease.ids),
        )
