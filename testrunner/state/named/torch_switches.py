"""The two usual shapes of a switch in torch.

The native one is preferred: tests mock the public functions, some of those import dynamo, and
PyTorch's test helpers forbid assigning to `torch.backends`.
"""

from operator import methodcaller
from typing import Any

from testrunner.registration import DEFAULT_ADVICE, State


def native_switch(
    name: str, get: str, put: str, advice: str, *setters: str, **details: Any
) -> State:
    def restore(native: Any, value: object) -> None:
        getattr(native, put)(value)

    return State(name, methodcaller(get), restore, advice, "torch._C", setters, **details)


def getter_and_setter(module: str, get: str, put: str, advice: str = DEFAULT_ADVICE) -> State:
    return State(
        f"{module}.{get}()",
        methodcaller(get),
        lambda owner, value: getattr(owner, put)(value),
        advice,
        module,
        (f"{module}.{put}",),
    )
