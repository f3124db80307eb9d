"""A change to global state, and what every watcher of state can say about one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING, Any

from testrunner.registration import DEFAULT_ADVICE
from testrunner.state.values import same, show_pair

if TYPE_CHECKING:
    from testrunner.state.evidence import Evidence


class Finding(Enum):
    NOTHING = auto()
    CLUE = auto()  # Not the test's fault, and not to be undone.
    ORDINARY = auto()  # Not the test's fault, but undone.
    LEAK = auto()


@dataclass(frozen=True)
class Change:
    source: "Source"
    key: Hashable  # The entry that changed; None for a source that is one value.
    before: Any
    after: Any


@dataclass(frozen=True)
class Circumstances:
    evidence: "Evidence"
    is_test: bool  # Else it is a class or a module that has ended.
    changes: Sequence[Change]  # All that the scope has left.

    @cached_property
    def did_initialise(self) -> bool:
        """Whether some library did its one-time set-up meanwhile. It may take parsing to tell."""
        return any(change.source.initialises(change) for change in self.changes)


class Source:
    """Something watched. It remembers what it last saw."""

    rank = 0  # Lower ranks are restored first.
    advice = DEFAULT_ADVICE
    is_poisonous = False
    is_symptom = False

    def poll(self) -> list[Change]:
        """What has changed since the last call."""
        raise NotImplementedError

    def seen(self, key: Hashable) -> Any:
        raise NotImplementedError

    def is_equal(self, first: Any, second: Any) -> bool:
        return same(first, second)

    def name(self, change: Change) -> str:
        raise NotImplementedError

    def kind(self, change: Change) -> str:
        """What the summary groups the change under."""
        return self.name(change)

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        return Finding.CLUE

    def initialises(self, change: Change) -> bool:
        return False

    def settle(self) -> None:
        """Called before a change is blamed on anyone."""

    def restore(self, change: Change) -> None:
        """Does nothing where that would not be safe. The caller checks whether it worked."""

    def show(self, change: Change) -> tuple[str, str]:
        return show_pair(change.before, change.after)
