"""The accelerators that torch has started, and which of them is current."""

from operator import attrgetter
from typing import Any

from testrunner.registration import State
from testrunner.state.named.switches import native_switch


def _cuda_setting(name: str, default: object) -> State:
    """A setting that counts as its default until CUDA is started, since asking would start it."""

    def read(cuda: Any) -> object:
        getter = getattr(cuda, f"get_{name}", None)
        return getter() if getter and cuda.is_initialized() else default

    return State(
        f"torch.cuda.get_{name}()",
        read,
        lambda cuda, value: getattr(cuda, f"set_{name}")(value),
        module="torch.cuda",
        setters=(f"torch.cuda.set_{name}",),
    )


def _other_stream(backend: Any) -> object:
    stream = backend.current_stream() if backend.is_initialized() else None
    return None if stream is None or stream == backend.default_stream() else stream


def _accelerator(name: str) -> tuple[State, ...]:
    """The states of one kind of accelerator. Reading them never starts the device."""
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


STATES = (
    *_accelerator("cuda"),
    *_accelerator("xpu"),
    State(
        "torch.cuda.current_stream()",
        _other_stream,
        lambda cuda, stream: cuda.set_stream(stream or cuda.default_stream()),
        "use `with torch.cuda.stream(...)`",
        "torch.cuda",
        ("torch.cuda.set_stream",),
    ),
    _cuda_setting("sync_debug_mode", 0),
    _cuda_setting("per_process_memory_fraction", 1.0),
    native_switch(
        "torch.cuda.tunable.is_enabled()",
        "_cuda_tunableop_is_enabled",
        "_cuda_tunableop_enable",
        "torch.cuda.tunable.enable",
    ),
)
