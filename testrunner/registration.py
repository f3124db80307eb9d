"""What a piece of global state is, and how a project adds its own."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from testrunner.metadata import Harm
from testrunner.support.records import frozen

ENTRY_POINT_GROUP = "testrunner.state"
DEFAULT_ADVICE = "put the old value back in addCleanup, a finally block or a yield fixture"
PATCH_ADVICE = "use `with mock.patch.object(...)`, or pytest's monkeypatch"
IMPORT_ADVICE = "import it at the top of the file, so that every test sees the same modules"

_Value = TypeVar("_Value")


@frozen
class Undo:
    """Source text with which a test can have a state put back, if it comes before the change."""

    call: str  # A function and its arguments, as `addCleanup` takes them.
    by_monkeypatch: str = ""

    @classmethod
    def of_attribute(cls, owner: str, name: str, copy: str = "") -> "Undo":
        arguments = f"{owner}, {name!r}, {owner}.{name}{copy}"
        return cls(f"setattr, {arguments}", f"monkeypatch.setattr({arguments})")

    @classmethod
    def of_entry(cls, table: str, key: str, was_there: bool) -> "Undo":
        value = f"{table}[{key!r}]" if was_there else "''"
        call = (
            f"{table}.update, {{{key!r}: {value}}}" if was_there else f"{table}.pop, {key!r}, None"
        )
        return cls(call, f"monkeypatch.setitem({table}, {key!r}, {value})")


@frozen
class State:
    """A piece of global state. Functions that act on the process get the loaded `module` first."""

    name: str
    read: Callable[[Any], Any]
    restore: Callable[..., object] | None = None
    advice: str = DEFAULT_ADVICE
    module: str = "sys"  # Nothing is read until something else has imported this.
    setters: tuple[str, ...] = ()  # What the linter looks for. `*` stands for any text.
    words: tuple[str, ...] = ()  # Further names by which the line of a change is sought.
    undo: Undo | Callable[[Any], Undo] | None = None  # A function gets the change.
    harm: Harm | Callable[[Any], Harm] = Harm.RESULTS  # A function takes the change.
    owner: Callable[[Any], str] | None = None  # Maps an entry's key to its package.
    ordinary: bool = False  # It moves in normal use, so a change is only a clue.
    poisonous: bool = False  # If it cannot be restored, the worker must go.
    accumulates: bool = False  # It is a collection, to which one test after another may add.
    has_plain_words: bool = False  # Its strings come from a fixed set, so a report may show them.
    is_symptom: bool = False  # Other state moves it too, and is then the better thing to name.
    suits_import: bool = False  # Like a definition, it is meant to be changed at import.
    # If set, `read` gives a dict of entries, which this names, and `restore` takes a key too.
    entry_name: Callable[[Any], str] | None = None
    default_entry: Callable[[], object] | None = None  # Its value counts as having no entry.
    show: Callable[[Any, Any], str] | None = None  # Formats an entry from its key and value.
    fingerprint: Callable[[Any], object] | None = None  # Cheaper than `read`, and moves with it.
    settle: Callable[[Any], object] | None = None  # Waits for what is already ending.
    blames: Callable[[Any, Any], bool] | None = None  # Gets the change and its circumstances.


registered: dict[str, State] = {}


def register_state(
    name: str,
    read: Callable[[], _Value],
    restore: Callable[[_Value], object] | None = None,
    *,
    advice: str = DEFAULT_ADVICE,
    module: str = "sys",
    setters: Iterable[str] = (),
    ordinary: bool = False,
    poisonous: bool = False,
) -> None:
    """Have the runner check a piece of global state after each test. Under pytest alone, a no-op.

    `read` returns a value that compares with `==`, and `restore` takes one back. Neither is called
    before `module` has been imported. `setters` are the dotted names that `lint` looks for. An
    `ordinary` state is restored but not reported. A `poisonous` one that could not be restored
    restarts the worker.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"register_state needs a name, not {name!r}")
    if not callable(read) or not (restore is None or callable(restore)):
        raise TypeError(f"register_state({name!r}): read and restore must be functions")

    def read_copy(_: object) -> object:
        value = read()
        # Without a copy, a reader that returns its live container would never seem to change.
        return value.copy() if isinstance(value, dict | list | set) else value

    registered[name] = State(
        name,
        read_copy,
        None if restore is None else lambda _, value: restore(value),
        advice,
        module,
        (setters,) if isinstance(setters, str) else tuple(setters),
        ordinary=ordinary,
        poisonous=poisonous,
    )
