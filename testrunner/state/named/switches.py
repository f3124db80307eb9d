"""Makes a `State` of a pair of functions that get and set it."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from testrunner.registration import DEFAULT_ADVICE, State, Undo


def native_switch(
    name: str, get: str, put: str, *setters: str, advice: str = DEFAULT_ADVICE, **details: Any
) -> State:
    """A state with a getter and a setter in `torch._C`.

    These are preferred to the public functions: tests mock those, some of them import dynamo, and
    PyTorch's test helpers forbid assigning to `torch.backends`.

    The runner calls `get` and `put`. `name` is how a test would read the state, and `setters` are
    the public names by which tests change it, as patterns for the linter. From those two comes
    the line that a leak's advice gives to paste: the attribute's old value is assigned, or the
    setter is called with what `name` returns.
    """
    if name in setters:
        details = {"undo": Undo.of_attribute(*name.rsplit(".", 1)), **details}
    elif setters and name.endswith("()") and "*" not in setters[0]:
        details = {"undo": Undo(f"{setters[0]}, {name}"), **details}
    return State(name, methodcaller(get), _calling(put), advice, "torch._C", setters, **details)


def getter_and_setter(module: str, get: str, put: str, **details: Any) -> State:
    name = f"{module}.{get}()"
    setters = (f"{module}.{put}",)
    details = {"undo": Undo(f"{module}.{put}, {name}"), **details}
    return State(name, methodcaller(get), _calling(put), module=module, setters=setters, **details)


def _calling(put: str) -> Callable[[Any, object], object]:
    return lambda owner, value: getattr(owner, put)(value)
