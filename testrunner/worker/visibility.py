"""Which devices a process sees, and how its driver's variables and other machines name them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_CUDA, _HIP, _ROCR = (f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR"))
_USUAL = {"cuda": (_CUDA,), "xpu": ("ZE_AFFINITY_MASK",)}


def settle(stated: str | None, device_type: str, is_rocm: bool) -> tuple[str, ...]:
    """The variables that choose among the devices. Call it before they are counted."""
    if stated or not is_rocm:
        return (stated,) if stated else _USUAL.get(device_type, ())
    if _CUDA not in os.environ:
        return (_HIP,)
    # The driver reads CUDA's variable where HIP's is not set, but torch does not always.
    os.environ.setdefault(_HIP, os.environ[_CUDA])
    return _HIP, _CUDA


def ids(variables: Sequence[str], count: int) -> list[str]:
    listed = _listed(variables[0]) if variables else []
    return listed[:count] if len(listed) >= count else list(map(str, range(count)))


def identities(module: Any, ids: Sequence[str], is_rocm: bool) -> list[str]:
    """Two containers may know one card by different numbers, or two cards by the same."""
    numbers = list(ids)
    if is_rocm and (allowed := _listed(_ROCR)):  # HIP counts among these.
        with suppress(ValueError, IndexError):
            numbers = [allowed[int(name)] for name in ids]

    def by_torch(index: int) -> object:
        return module.get_device_properties(index).uuid

    def by_management_library(index: int) -> object:
        """torch 2.4 has no `uuid`."""
        ask = module._raw_device_uuid_amdsmi if is_rocm else module._raw_device_uuid_nvml
        return ask()[int(numbers[index])]

    for source in (by_torch, by_management_library):
        with suppress(Exception):
            found = [str(source(index)) for index in range(len(ids))]
            if len(set(found)) == len(ids):
                numbers = found
                break
    return [name.removeprefix("GPU-") for name in numbers]


def _listed(variable: str) -> list[str]:
    return [name for part in os.environ.get(variable, "").split(",") if (name := part.strip())]
