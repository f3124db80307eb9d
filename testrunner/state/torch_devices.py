"""torch's generators, and the state of its accelerators."""

import sys
from ctypes import string_at
from operator import attrgetter
from typing import Any

from testrunner.registration import State
from testrunner.state.values import ABSENT


def _generator_bytes(torch: Any, generator: Any) -> bytes:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        state = generator.get_state()
        return string_at(state.data_ptr(), state.numel())


def _generator_head(torch: Any) -> bytes:
    """The start of the native object: its seed, its position and the first of its 624 words."""
    return string_at(torch._C.default_generator._cdata, 256)


def _restore_generator(torch: Any, generator: Any, state: bytes) -> None:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _accelerator(name: str) -> tuple[State, ...]:
    """Nothing here starts the device."""
    module = f"torch.{name}"

    def generators(backend: Any) -> dict[int, bytes]:
        started = backend.default_generators if backend.is_initialized() else ()
        return {i: _generator_bytes(sys.modules["torch"], g) for i, g in enumerate(started)}

    def restore_generator(backend: Any, index: int, state: bytes) -> None:
        if state is not ABSENT:
            _restore_generator(sys.modules["torch"], backend.default_generators[index], state)

    return (
        State(
            f"{module}.is_initialized()",
            attrgetter("_initialized"),
            module=module,
            ordinary=True,
            initialises=True,
        ),
        State(
            f"{module}.current_device()",
            lambda backend: backend.current_device() if backend.is_initialized() else 0,
            lambda backend, index: backend.set_device(index),
            f"use `with {module}.device(index)`",
            module,
            (f"{module}.set_device",),
        ),
        State(
            f"{module} generators",
            generators,
            restore_generator,
            "use torch.random.fork_rng, or a Generator of the test's own",
            module,
            ordinary=True,
            entry_name=lambda index: f"{module}.get_rng_state({index})",
        ),
    )


STATES = (
    State(
        "torch.get_rng_state()",
        lambda torch: _generator_bytes(torch, torch._C.default_generator),
        lambda torch, state: _restore_generator(torch, torch._C.default_generator, state),
        "use torch.random.fork_rng, or a Generator of the test's own",
        "torch",
        ordinary=True,
        fingerprint=_generator_head,
    ),
    *_accelerator("cuda"),
    *_accelerator("xpu"),
)
