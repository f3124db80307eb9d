"""Finds the fewest candidates that have an effect together, where others may spoil it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, islice

Group = tuple[str, ...]

_MOST_SINGLES, _MOST_NEEDED = 8, 8


def fewest(tiers: Sequence[Group], works: Callable[[Group], bool], attempts: int) -> Group | None:
    """Earlier candidates are preferred. At most so many groups are tried before one works."""
    works = cache(works)
    group = next(filter(works, islice(_groups([tier for tier in tiers if tier]), attempts)), None)
    needed: Group = ()
    while group and not (needed and works(needed)):
        if len(needed) == _MOST_NEEDED:
            return None
        # It works with group[:high], and not with group[:low]. The first few are the likeliest.
        low, high = 0, len(group)
        while high - low > 1:
            middle = min((low + high) // 2, 4 * low + 1)
            low, high = (low, middle) if works((*group[:middle], *needed)) else (middle, high)
        needed, group = (group[low], *needed), group[:low]
    return needed or None


def _groups(tiers: list[Group]) -> Iterator[Group]:
    everything = tuple(name for tier in tiers for name in tier)
    pairs = zip(tiers, accumulate(tiers), strict=True)
    yield from dict.fromkeys(group for pair in pairs for group in pair)
    yield from ((name,) for name in everything[:_MOST_SINGLES] if (name,) not in tiers)
    waiting = deque(tiers)
    while waiting:
        if middle := len(group := waiting.popleft()) // 2:
            waiting += (halves := (group[:middle], group[middle:]))
            yield from halves
