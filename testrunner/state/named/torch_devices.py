"""The accelerators that torch has started, and which of them is current."""

from operator import attrgetter

from testrunner.registration import State


def _accelerator(name: str) -> tuple[State, ...]:
    """Nothing here starts the device."""
    module = f"torch.{name}"
    return (
        State(
            f"{module}.is_initialized()", attrgetter("_initialized"), module=module, ordinary=True
        ),
        State(
            f"{module}.current_device()",
            lambda backend: backend.current_device() if backend.is_initialized() else 0,
            lambda backend, index: backend.set_device(index),
            f"use `with {module}.device(index)`",
            module,
            (f"{module}.set_device",),
        ),
    )


STATES = (*_accelerator("cuda"), *_accelerator("xpu"))
