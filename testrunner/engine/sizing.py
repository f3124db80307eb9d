"""Decides how many workers a run uses, and what share of the cores and of a card each gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from testrunner.engine.hardware import Hardware
from testrunner.engine.profiles.base import Profile
from testrunner.execution.pool import Pool
from testrunner.execution.processes.fork_client import Variables
from testrunner.execution.processes.interpreter import thread_variables
from testrunner.model.units import Unit
from testrunner.support.quantities import ALL_CORES
from testrunner.support.resources import usable_cores

_WORKERS_FOR_A_FILE = 4


@dataclass(frozen=True, eq=False)
class Sizing:
    profile: Profile
    hardware: Hardware
    pool: Pool
    keeps_servers: bool  # The fork servers outlive the engine, as under `watch`.

    def workers_for(self, units: Sequence[Unit]) -> int:
        divisible = sum(unit.may_divide and not unit.serial for unit in units)
        return self.workers(len(units), divisible)

    def workers(self, units: int, divisible: int) -> int:
        """Returns the number of workers for so many units, of which so many may be divided.

        Workers share the cores' threads. With `-j auto` a divisible file counts as only a few
        workers, so that it keeps some threads if it is not divided after all.
        """
        slots = self.pool.slots
        for_each = _WORKERS_FOR_A_FILE if self.profile.settings.jobs == ALL_CORES else slots
        return max(1, min(slots, units + divisible * (for_each - 1)))

    def thread_sharers(self, workers: int) -> int:
        """Returns among how many workers the cores' threads are divided."""
        if recorded := self.profile.request.running.threads_as_on:
            return recorded[1]
        # A server's threads are fixed, so one that is kept has to suit a run of any size.
        return self.pool.slots if self.keeps_servers else workers

    def variables(self, workers: int, is_alone: bool = False) -> Variables:
        """Returns the variables that tell a worker how many run beside it."""
        recorded = self.profile.request.running.threads_as_on
        cores = recorded[0] if recorded else usable_cores()
        environment = self.profile.python.environment
        threads = tuple(thread_variables(environment, cores, 1 if is_alone else workers).items())
        on_card = 0 if is_alone else self.hardware.on_one_card(workers)
        if on_card > 1:
            return (*threads, *self.profile.sharing_variables(on_card))
        return threads
