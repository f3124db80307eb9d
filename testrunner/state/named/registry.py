"""Every piece of state that has a name. Reset and the linter both read this."""

import importlib.metadata
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from testrunner.registration import ENTRY_POINT_GROUP, State
from testrunner.state.named import (
    logging_states,
    process_states,
    python_states,
    running_states,
    torch_backends,
    torch_compiler,
    torch_devices,
    torch_registries,
    torch_states,
)

Complain = Callable[[str, str], None]  # It is called with what has raised, and the error.

# In the order of restoring: a cause comes before the state that it moves.
BUILT_IN: tuple[State, ...] = (
    python_states.STARTED_PATCHES,
    *(replace(s, has_plain_words=True) for s in (*torch_states.STATES, *torch_backends.STATES)),
    *torch_devices.STATES,
    *torch_registries.STATES,
    *torch_compiler.STATES,
    *python_states.STATES,
    *process_states.STATES,
    *logging_states.STATES,
    *running_states.STATES,
)


@cache
def entry_points() -> tuple[importlib.metadata.EntryPoint, ...]:
    """The entry points that add state. Looking takes a while, so a fork server does it."""
    return tuple(importlib.metadata.entry_points(group=ENTRY_POINT_GROUP))


def load_entry_points(complain: Complain) -> None:
    for point in entry_points():
        try:
            loaded = point.load()
            if callable(loaded):
                loaded()
        except Exception as error:
            complain(f"the entry point {point.value}", repr(error))
