"""The job's devices on this machine, and how workers share them."""

import math
import shlex
from dataclasses import replace

from testrunner.engine.profiles.base import Profile
from testrunner.errors import UsageError
from testrunner.execution.devices import HIP_VISIBILITY, Devices, detect
from testrunner.execution.leases import Leases
from testrunner.support.resources import usable_cores


def devices_of(profile: Profile, device: str, computes: bool = False) -> Devices:
    more = {"fallback_path": str(profile.project.root), "computes": computes}
    return detect(profile.python, {**vars(profile.backend(device)), **more})


class Hardware:
    def __init__(self, profile: Profile) -> None:
        self.job = profile.job  # With the count that was found, unless one is stated.
        self.found: Devices | None = None  # None on the CPU.
        self.leases: Leases | None = None
        self.per_device = 0  # 0 where all workers share all that there is.
        self._profile = profile
        if self.job.device not in (None, "cpu") and profile.request.detects_devices:
            self._detect(str(self.job.device))
        self.wanted = self.job.device_count
        if profile.request.has_peers and self.found and 0 < self.found.count < self.wanted:
            self.job = replace(self.job, device_count=self.found.count)  # Others do the rest.
        stated = 1 if profile.request.is_interactive else profile.settings.jobs
        self.workers = (
            (profile.request.runs_tests and self._share(stated)) or stated or usable_cores()
        )

    @property
    def name(self) -> str:
        return f"{self.found.count} x {self.found.name}" if self.found and self.found.name else ""

    def _detect(self, device: str) -> None:
        profile, request = self._profile, self._profile.request
        self.found = found = devices_of(profile, device)
        absence = f"this machine has no {device} device: {found.why_none.rstrip('.')}"
        if found.count:
            self.job = replace(self.job, device_count=profile.settings.device_count or found.count)
        elif request.runs_tests:
            words = [*request.program, "list", *request.job_arguments(), *request.targets]
            advice = f"To see what would run there: {shlex.join(words)}"
            raise UsageError(f"{absence}\nNothing was run. {advice}")
        else:
            count = self.job.device_count
            profile.notify(f"{absence}; assuming {count} (--device-count says otherwise)")

    def _share(self, stated: int | None) -> int | None:
        """Returns how many workers the cards allow, if there are any."""
        profile, settings = self._profile, self._profile.settings
        if self.found:
            cards = replace(self.found, count=min(self.found.count, self.job.device_count))
        elif self.job.device is None and (usual := profile.card_sharing()):
            stated, cards = stated or usual[0], Devices(usual[1], visibility=HIP_VISIBILITY)
            if cards.count < 2:
                return stated
        else:
            return None
        needed = math.ceil(stated / cards.count) if stated else None
        self.per_device = (
            settings.workers_per_device or needed or profile.workers_per_card(cards.visibility)
        )
        device, environment = self.job.device_type or "cuda", profile.python.environment
        self.leases = Leases(device, cards, environment, self.per_device, settings.lease_dir)
        room = cards.count * self.per_device
        most = room if settings.workers_per_device else max(usable_cores(), cards.count)
        return min(stated or most, room)
