"""Names in `restore_state` that only an access path leads to, as states of the registry."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any

from testrunner.registration import State
from testrunner.state.objects.heap import Heap
from testrunner.state.objects.holders import are_same
from testrunner.state.values import show

# The watchers of namespaces reach all others.
_BEYOND_THE_WATCHERS = re.compile(r"<|\[#?\d|\.get\(\)|\.__\w+__|(?:[.\[][^.\[]+){4}")


class _PathSnapshot:
    """What a path leads to at one moment."""

    def __init__(self, path: str, fixtures: Callable[[], Mapping[str, Any]], _: object) -> None:
        starts = accumulate(path.split("."), "{}.{}".format)
        roots = {name: sys.modules[name] for name in starts if name in sys.modules}
        self._path = path
        self._heap = Heap(lambda root, key: f"[{key!r}]" in path)
        self.is_there = self._heap.follow({**roots, **fixtures()}, path)
        self.held = self._heap.held_at(path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PathSnapshot) and are_same(self.held, other.held)

    def restore(self) -> None:
        for difference in list(self._heap.differences()):
            if difference.name == self._path and difference.restore:
                difference.restore()


def path_states(listed: Iterable[str], fixtures: Callable[[], Mapping[str, Any]]) -> list[State]:
    return [
        State(
            path,
            partial(_PathSnapshot, path, fixtures),
            lambda _, found: found.restore(),
            show=lambda _, found: show(found.held[0] if len(found.held) == 1 else found.held),
            blames=lambda change, _: change.before.is_there and change.after.is_there,
        )
        for path in listed
        if "*" not in path and _BEYOND_THE_WATCHERS.search(path)
    ]
