"""The usual shapes of a piece of state."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from testrunner.registration import DEFAULT_ADVICE, State


def native_switch(
    name: str, get: str, put: str, *setters: str, advice: str = DEFAULT_ADVICE, **details: Any
) -> State:
    """Preferred in torch: tests mock the public functions, some of those import dynamo, and
    PyTorch's test helpers forbid assigning to `torch.backends`.
    """
    return State(name, methodcaller(get), _calling(put), advice, "torch._C", setters, **details)


def getter_and_setter(module: str, get: str, put: str, **details: Any) -> State:
    name, setters = f"{module}.{get}()", (f"{module}.{put}",)
    return State(name, methodcaller(get), _calling(put), module=module, setters=setters, **details)


def _calling(put: str) -> Callable[[Any, object], object]:
    return lambda owner, value: getattr(owner, put)(value)
