"""How much of a running unit goes to the idle slots of other runners."""

from math import ceil

from testrunner.execution.idle import WORTH_JOINING
from testrunner.fleet.messages import Demand

_THRIFT = 16  # Chosen by benchmarks/shard_balance.py.


def shares(work: float, members: int, start_up: float, demand: Demand) -> list[float]:
    """The seconds of each, out of the `work` that so many workers have before them.

    Every runner computes the time at which all backlogs would end if they were spread over the
    idle slots too, and gives away what it has beyond that. So they need not agree on who gives.
    """
    if not demand.idle:
        return []
    total, slots = max(work, demand.backlog / 1000), max(members, demand.members) + demand.idle
    level = (total + demand.idle * start_up) / slots
    # Each share costs a start. So while few slots are idle, they are kept for the large ones.
    scarcity = (1 - demand.idle / slots) ** _THRIFT
    least = max(WORTH_JOINING / 2, start_up / 2, scarcity * (level - start_up))
    largest = max(level - start_up, least)
    surplus = work - members * (start_up + largest)
    count = min(demand.idle, ceil(surplus / largest - 1e-9), int(surplus / least))
    return [min(largest, surplus / count) for _ in range(count)]
