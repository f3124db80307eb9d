"""Starts the lead session, and hands what it has settled on to the workers."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace

from testrunner.engine.hardware import Hardware
from testrunner.engine.profiles.base import Profile
from testrunner.execution.lead import Lead
from testrunner.execution.pool import Pool
from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model import Unit
from testrunner.protocol.places import Desk
from testrunner.protocol.with_lead import Conclude, Configured, Leading, Search, Seated
from testrunner.support.resources import usable_cores


class Leadership:
    """A session ends with its run. What follows that, a further round or a search, gets another."""

    def __init__(self, profile: Profile, hardware: Hardware, pool: Pool) -> None:
        self.lead: Lead | None = None
        self._profile, self._pool = profile, pool
        request = profile.request
        self._shown = ("-v",) * request.verbose + ("-q",) * min(request.quiet, 1)
        self._are_slots_stated = bool(
            profile.settings.jobs is not None or hardware.leases or request.is_interactive
        )

    @property
    def seated(self) -> Seated | None:
        return self.lead.seated if self.lead else None

    def start(self, setup: WorkerSetup, search: Search) -> Lead:
        setup = setup.with_arguments(*self._shown)
        self._setup, self._search = setup, search
        request = self._profile.request
        return self._start(setup, search, dict(request.plugin_seeds), request.is_reported)

    def renew(self, is_same: bool) -> None:
        """With the seeds of the last one and no reports; or as the first was started."""
        if seated := self.seated:
            request = self._profile.request
            setup = self._setup.with_arguments(*seated.pinned) if is_same else self._setup
            seeds = seated.seeds if is_same else dict(request.plugin_seeds)
            self._start(setup, self._search, seeds, not is_same)

    def apply_to(self, setup: WorkerSetup, configured: Configured) -> WorkerSetup:
        own = self.lead.configured if self.lead else None
        # pytest 7 has no cut for conftests where there is no ini file.
        alike = (own, replace(own, confcutdir=own.confcutdir or "/")) if own else ()
        is_placed_alike = configured in alike
        if (seated := self.seated) is None:
            return setup.assigning(led=None, dist=self._profile.request.dist or "load")
        setup = setup.with_arguments(*self._shown, *seated.pinned)
        arguments = setup.template.pytest_args if is_placed_alike else None
        setup = replace(setup, lead=seated.led.desk.path, leads_arguments=arguments)
        return setup.assigning(led=seated.led, dist=seated.dist)

    def close(self) -> None:
        # After an error in the middle of a run, turning the loop would go on with that.
        if self.lead and self.lead.running and self._pool.is_idle:
            self.lead.conclude(Conclude())

    def _start(
        self, setup: WorkerSetup, search: Search, seeds: dict[str, int], is_reporting: bool
    ) -> Lead:
        profile, pool, leading = self._profile, self._pool, None
        if profile.settings.lead and not profile.request.inquiry:
            desk, uid = Desk(tempfile.mkdtemp("", "lead-", profile.scratch)), os.urandom(16).hex()
            dist, cores = profile.request.dist, usable_cores()
            leading = Leading(
                desk, pool.slots, self._are_slots_stated, dist, uid, is_reporting, seeds, cores
            )
            setup = replace(setup, lead=desk.path)
        pool.launcher.release(None)
        self.lead = Lead(pool, setup, search, leading)
        self.lead.survey()
        return self.lead


def on_each_slot(units: Iterable[Unit], slots: int) -> Sequence[Unit]:
    """For `--dist each`. The ids of the tests end with the slot's name."""
    return [
        replace(unit, slot=slot, launch=replace(unit.launch, variant=f"gw{slot}"))
        for unit in units
        for slot in range(slots)
    ]
