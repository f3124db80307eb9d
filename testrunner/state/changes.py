"""A change to global state, and what every watcher of state can say about one."""

from collections.abc import Collection, Hashable, Sequence
from enum import Enum, auto
from typing import Any

from testrunner.metadata import Harm
from testrunner.registration import DEFAULT_ADVICE, Undo
from testrunner.state.owners import Owners
from testrunner.state.values import same, show_pair
from testrunner.support.records import frozen


class Finding(Enum):
    NOTHING = auto()
    CLUE = auto()  # Not the test's fault, and left as it is.
    ORDINARY = auto()  # Not the test's fault, but undone.
    LEFT = auto()  # A leak that is only reported.
    LEAK = auto()  # A leak that is also undone, if that can be done.


@frozen
class Change:
    source: "Source"
    key: Hashable  # The entry that changed; None for a source that is one value.
    before: Any
    after: Any

    @property
    def entry(self) -> "Entry":
        return self.source, self.key


@frozen
class Circumstances:
    owners: Owners
    is_test: bool  # If false, it is a class or a module that has ended.
    changes: Sequence[Change]  # All that the scope has left.
    bases: Collection[str] = ()  # The modules of its class's bases, which have a part in it.
    judges_objects: bool = True  # If false, a change that is no patch is at most a clue.

    def has_changed(self, kind: str) -> bool:
        return any(change.source.kind(change) == kind for change in self.changes)


@frozen
class Hints:
    """What helps to find the line of a change, and to advise on it."""

    words: tuple[str, ...] = ()  # The names that such a line calls or assigns to.
    key: str = ""  # The entry, which it may well spell.
    undo: Undo | None = None
    owner: str = ""  # The package whose own state it is.


class Source:
    """Watches some piece of state, and remembers what it last saw."""

    rank = 0  # Lower ranks are restored first.
    advice = DEFAULT_ADVICE
    is_poisonous = False
    is_symptom = False
    accumulates = False  # Its value is a collection, to which each change may add.

    def poll(self) -> list[Change]:
        """What has changed since the last call."""
        raise NotImplementedError

    def seen(self, key: Hashable) -> Any:
        raise NotImplementedError

    def is_equal(self, first: Any, second: Any) -> bool:
        return same(first, second)

    def name(self, change: Change) -> str:
        raise NotImplementedError

    def harm(self, change: Change) -> Harm:
        return Harm.RESULTS

    def kind(self, change: Change) -> str:
        """The name of the changed state, without the entry's key."""
        return self.name(change)

    def hints(self, change: Change) -> Hints:
        return Hints()

    def judge(self, change: Change, circumstances: Circumstances) -> Finding:
        return Finding.CLUE

    def is_own(self, owners: Owners) -> bool:
        """Whether it is an object of the project or of its tests."""
        return False

    def settle(self) -> None:
        """Let what is about to go away do so. This is called before anyone is blamed."""

    def put(self, key: Hashable, value: Any) -> None:
        """Restore a value, unless that would not be safe. The caller checks whether it worked."""

    def show(self, change: Change) -> tuple[str, str]:
        return show_pair(change.before, change.after)


Entry = tuple[Source, Hashable]
