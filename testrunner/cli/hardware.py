"""The job's devices on this machine, and how workers share them."""

import math
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from testrunner.cli.arguments import Request
from testrunner.cli.job import job_arguments
from testrunner.errors import UsageError
from testrunner.execution import devices
from testrunner.execution.cores import usable_cores
from testrunner.execution.interpreter import Interpreter
from testrunner.execution.leases import Leases
from testrunner.pytorch.dropin import DropIn
from testrunner.selection import Job
from testrunner.settings.backends import Backend
from testrunner.settings.model import Settings
from testrunner.settings.project import Project

_HIP = "HIP_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Hardware:
    job: Job  # With the count that was found, unless one is stated.
    found: devices.Devices | None = None  # None on the CPU.

    @property
    def is_absent(self) -> bool:
        return self.found is not None and not self.found.count

    @property
    def name(self) -> str:
        return f"{self.found.count} x {self.found.name}" if self.found and self.found.name else ""


def backend_of(settings: Settings, device: str) -> Backend:
    return next((b for b in reversed(settings.backends) if b.name == device), Backend(device))


def probe(
    project: Project, backend: Backend, python: Interpreter, computes: bool = False
) -> devices.Devices:
    more = {"fallback_path": str(project.root), "computes": computes}
    return devices.probe(python, {**vars(backend), **more})


def check_device(
    request: Request,
    project: Project,
    settings: Settings,
    job: Job,
    python: Interpreter,
    notify: Callable[[str], None],
) -> Hardware:
    if job.device is None or job.device == "cpu" or request.command in ("audit", "doctor"):
        return Hardware(job)
    found = probe(project, backend_of(settings, job.device), python)
    if found.count:
        return Hardware(replace(job, device_count=settings.device_count or found.count), found)
    absence = f"this machine has no {job.device} device: {found.why_none.rstrip('.')}"
    if request.runs_tests:
        command = shlex.join([*request.program, "list", *job_arguments(request), *request.targets])
        raise UsageError(f"{absence}\nNothing was run. To see what would run there: {command}")
    notify(f"{absence}; assuming {job.device_count} (--device-count says otherwise)")
    return Hardware(job, found)


@dataclass(frozen=True)
class Sharing:
    workers: int
    per_device: int = 0  # 0 where all workers share all that there is.
    leases: Leases | None = None


def share(
    request: Request,
    settings: Settings,
    hardware: Hardware,
    python: Interpreter,
    dropin: DropIn | None,
) -> Sharing:
    job, found, stated = (
        hardware.job,
        hardware.found,
        1 if request.is_interactive else settings.jobs,
    )
    if not request.runs_tests:
        return Sharing(stated or usable_cores())
    if found:
        found = replace(found, count=min(found.count, job.device_count))
    elif dropin and job.device is None and (usual := dropin.card_sharing()):
        workers, rocm_cards = usual
        if rocm_cards < 2:
            return Sharing(stated or workers)
        stated, found = stated or workers, devices.Devices(rocm_cards, visibility=_HIP)
    else:
        return Sharing(stated or usable_cores())
    # PyTorch's helpers give each worker its share of a CUDA card's memory.
    usual_share = settings.planned_jobs if dropin and found.visibility != _HIP else 1
    needed = math.ceil(stated / found.count) if stated else usual_share
    per_device = settings.workers_per_device or needed
    leases = Leases(
        job.device_type or "cuda", found, python.environment, per_device, settings.lease_dir
    )
    room = found.count * per_device
    most = room if settings.workers_per_device else max(usable_cores(), found.count)
    return Sharing(min(stated or most, room), per_device, leases)
