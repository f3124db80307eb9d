"""Finds the fewest candidates that have an effect together, where others may spoil it."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, islice

Group = tuple[str, ...]

_MOST_SINGLES = 8
_MOST_NEEDED = 8


def fewest(tiers: Sequence[Group], works: Callable[[Group], bool], attempts: int) -> Group | None:
    """Return a minimal group that works, preferring earlier candidates.

    Gives up if none of the first `attempts` groups works.
    """
    works = cache(works)
    groups = _groups([tier for tier in tiers if tier])
    group = next(filter(works, islice(groups, attempts)), None)
    needed: Group = ()
    while group and not (needed and works(needed)):
        if len(needed) == _MOST_NEEDED:
            return None
        # It works with group[:high], and not with group[:low]. The first few are the likeliest.
        low, high = 0, len(group)
        while high - low > 1:
            middle = min((low + high) // 2, 4 * low + 1)
            if works((*group[:middle], *needed)):
                high = middle
            else:
                low = middle
        needed = (group[low], *needed)
        group = group[:low]
    return needed or None


def _groups(tiers: list[Group]) -> Iterator[Group]:
    """Yield each tier and the tiers up to it, then single candidates, then ever smaller halves."""
    everything = tuple(name for tier in tiers for name in tier)
    pairs = zip(tiers, accumulate(tiers), strict=True)
    yield from dict.fromkeys(group for pair in pairs for group in pair)
    yield from ((name,) for name in everything[:_MOST_SINGLES] if (name,) not in tiers)
    waiting = deque(tiers)
    while waiting:
        group = waiting.popleft()
        middle = len(group) // 2
        if middle:
            halves = (group[:middle], group[middle:])
            waiting += halves
            yield from halves
