"""How much of a running unit goes to the idle slots of other runners."""

from math import ceil

from testrunner.execution.idle import WORTH_JOINING
from testrunner.fleet.messages import Demand

_SCARCITY_EXPONENT = 16  # Its value is chosen by benchmarks/shard_balance.py.


def shares(work: float, members: int, start_up: float, demand: Demand) -> list[float]:
    """Return the seconds of each share to give away, out of the `work` that `members` have left.

    Every runner computes the time at which all backlogs would end if they were spread over the
    idle slots too, and gives away what it has beyond that. So they need not agree on who gives.
    """
    if not demand.idle:
        return []
    total = max(work, demand.backlog / 1000)
    slots = max(members, demand.members) + demand.idle
    level = (total + demand.idle * start_up) / slots
    # Each share costs a start. So while few slots are idle, they are kept for the large ones.
    scarcity = (1 - demand.idle / slots) ** _SCARCITY_EXPONENT
    least = max(WORTH_JOINING / 2, start_up / 2, scarcity * (level - start_up))
    largest = max(level - start_up, least)
    surplus = work - members * (start_up + largest)
    count = min(demand.idle, ceil(surplus / largest - 1e-9), int(surplus / least))
    return [min(largest, surplus / count) for _ in range(count)]
