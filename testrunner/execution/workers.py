"""Turns a unit into a running worker. Runs, listings and the survey all come through here."""

import itertools
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from testrunner.execution.fork_client import Process, Variables
from testrunner.execution.launcher import Launcher
from testrunner.execution.leases import Lease, Leases
from testrunner.execution.supervision import Limits, Worker
from testrunner.model import Unit
from testrunner.protocol import Assignment, Layer, Probe, Task


@dataclass(frozen=True)
class Workers:
    launcher: Launcher
    scratch: Path
    logs: Path
    limits: Limits
    template: Assignment  # Its seed is the run's.
    layers_of: Callable[[Unit], tuple[Layer, ...]] = lambda unit: ()
    variables_of: Callable[[Unit], Variables] = lambda unit: ()
    are_cold: bool = False
    cold_variables: Variables = ()  # For the cold trial of a failure, to make it say more.
    leases: Leases | None = None
    files: tuple[str, ...] = ()  # Those that plain pytest would import into one process.
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def for_collecting(self, explain: bool = False) -> "Workers":
        template = replace(self.template, task=Task.COLLECT, explain=explain)
        return replace(self, template=template, logs=self.scratch, leases=None)

    def without_reset(self) -> "Workers":
        """Nor isolation, so that the tests of a file share all that they would under pytest."""
        return replace(self, template=replace(self.template, reset=False, isolates=False))

    def lease(self, unit: Unit, may_borrow: bool = False) -> Lease | None:
        """None while the devices are taken."""
        return self.leases.take(unit.devices, may_borrow) if self.leases else Lease()

    def warm(self, units: Iterable[Unit]) -> None:
        if self.leases and len(self.leases.ids) > 1:
            return  # A server is for one set of devices, which is not known yet.
        needs = Counter((self._variables(unit), self.layers_of(unit)) for unit in units)
        for (variables, layers), count in needs.items():
            self.launcher.warm(variables, layers, count)

    def seed_of(self, unit: Unit) -> int:
        """The same for a file wherever and whenever it runs, and different between files."""
        return zlib.crc32(f"{self.template.seed}:{unit.file}".encode(errors="replace"))

    def start(
        self,
        unit: Unit,
        lease: Lease,
        *,
        defer_serial: bool = False,
        max_failures: int = 0,
        probe: Probe | None = None,
    ) -> Worker:
        number = next(self._numbers)
        name = re.sub(r"[^\w-]+", ".", unit.file.removesuffix(".py"), flags=re.ASCII).strip(".")
        process = Process(
            workplace=str(self.scratch / f"worker-{number}"),
            log=str(self.logs / f"{number:04}-{name[-120:]}.log"),
            variables=(*self._variables(unit), *lease.variables),
            layers=self.layers_of(unit),
            must_be_cold=self.are_cold or bool(unit.launch.wrapper),
            wrapper=unit.launch.wrapper,
        )
        assignment = replace(
            self.template,
            unit=unit,
            seed=self.seed_of(unit),
            defer_serial=defer_serial,
            max_failures=max_failures,
            timeout=self.limits.test,
            log=process.log,
            probe=probe,
            leased=0 if probe or not self.template.isolates else len(lease.ids),
            leasable=len(self.leases.ids) if self.leases else 0,
        )
        return Worker(self.launcher, process, assignment, self.limits, lease)

    def _variables(self, unit: Unit) -> Variables:
        more = self.cold_variables if self.are_cold else ()
        return (*self.variables_of(unit), *unit.launch.variables, *more)
