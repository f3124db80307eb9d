"""Detects the job's devices on this machine, and decides how workers share them."""

import math
from dataclasses import replace

from testrunner.engine.profiles.base import Profile
from testrunner.errors import UsageError
from testrunner.execution.devices import Devices, detect
from testrunner.execution.leases import Leases
from testrunner.support.quantities import ALL_CORES
from testrunner.support.resources import usable_cores
from testrunner.support.system import for_the_shell


def devices_of(profile: Profile, device: str, computes: bool = False) -> Devices:
    more = {"fallback_path": str(profile.project.root), "computes": computes}
    return detect(profile.python, {**vars(profile.settings.backend(device)), **more})


class Hardware:
    def __init__(self, profile: Profile) -> None:
        self.job = profile.job  # It gets the detected device count, unless one is stated.
        self.found: Devices | None = None  # It stays None on the CPU.
        self.leases: Leases | None = None
        self.variables: dict[str, str] = {}  # They keep every process to the job's devices.
        self._per_card = 0  # So many workers share a CUDA or ROCm card.
        self._profile = profile
        if self.job.device not in (None, "cpu") and profile.request.mode.detects_devices:
            self._detect(str(self.job.device))
        self.wanted = self.job.device_count
        if self.found and self.found.count:
            self._settle_count(self.found)
        stated = 1 if profile.request.is_interactive else profile.settings.jobs
        self.workers = usable_cores() if stated == ALL_CORES else stated or 1
        if profile.request.mode.runs_tests:
            self.workers = self._share(stated) or self.workers

    @property
    def name(self) -> str:
        return f"{self.found.count} x {self.found.name}" if self.found and self.found.name else ""

    def on_one_card(self, workers: int) -> int:
        """Returns how many of the workers share one card, or 0 if they use none."""
        return min(workers, self._per_card)

    def _detect(self, device: str) -> None:
        profile, request = self._profile, self._profile.request
        self.found = found = devices_of(profile, device)
        self.job = replace(self.job, like=self.job.like or found.like or None)
        absence = f"this machine has no {device} device: {found.why_none.rstrip('.')}"
        if found.count:
            self.job = replace(self.job, device_count=profile.settings.device_count or found.count)
        elif request.mode.runs_tests:
            words = [*request.program, "list", *request.job_arguments(), *request.selection.targets]
            advice = "" if found.known else f" To see what would run there: {for_the_shell(words)}"
            raise UsageError(f"{absence}\nNothing was run.{advice}")
        else:
            count = self.job.device_count
            profile.notify(f"{absence}; assuming {count} (--device-count says otherwise)")

    def _settle_count(self, found: Devices) -> None:
        request = self._profile.request
        if found.count < self.wanted and request.sharding.has_peers:
            self.job = replace(self.job, device_count=found.count)  # Other runners do the rest.
        elif found.count < self.wanted and request.mode.runs_tests:
            raise UsageError(
                f"the job is for {self.wanted} {self.job.device} devices, and this machine shows "
                f"{found.count}, so its tests would skip themselves\nNothing was run. "
                f"--device-count {found.count} runs those that need no more"
            )
        # On ROCm, torch and the driver agree only if both of their variables are set.
        if self.wanted < found.count or len(found.visibility) > 1:
            self.variables = found.showing(found.ids[: self.wanted])

    def _share(self, stated: int | None) -> int | None:
        """Returns how many workers the cards allow, if there are any."""
        profile, settings = self._profile, self._profile.settings
        if self.found:
            cards = self.found.first(self.job.device_count)
        elif self.job.device is None and (usual := profile.card_sharing()):
            stated = stated or usual.workers
            cards = devices_of(profile, usual.leased) if usual.leased else Devices(0)
            if cards.count < 2:
                if usual.has_cuda:
                    stated = self._per_card = profile.workers_that_fit_on_a_card(stated)
                return stated
            self.variables = cards.showing(cards.ids)
        else:
            return None
        needed = math.ceil(stated / cards.count) if stated else None
        per_device = settings.workers_per_device or needed or profile.workers_per_card(cards)
        device = self.job.device_type or "cuda"
        if device == "cuda":
            per_device = self._per_card = profile.workers_that_fit_on_a_card(per_device)
        self.leases = Leases(device, cards, per_device, settings.lease_dir)
        room = cards.count * per_device
        most = room if settings.workers_per_device else max(usable_cores(), cards.count)
        return min(stated or most, room)
