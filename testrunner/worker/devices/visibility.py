"""Finds the devices that a process sees, and their names for the driver and other machines."""

import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_CUDA = "CUDA_VISIBLE_DEVICES"
_HIP = "HIP_VISIBLE_DEVICES"
_ROCR = "ROCR_VISIBLE_DEVICES"
_USUAL = {"cuda": (_CUDA,), "xpu": ("ZE_AFFINITY_MASK",)}
_XPU_IDENTITY = "{0.name} {0.total_memory}"  # This tells an integrated GPU from a card.
_MOST_INTEGRATED = 1


def settle(stated: str | None, device_type: str, is_rocm: bool) -> tuple[str, ...]:
    """Return the variables that choose among the devices. Call this before counting devices."""
    if stated:
        return (stated,)
    if not is_rocm:
        return _USUAL.get(device_type, ())
    if _CUDA not in os.environ:
        return (_HIP,)
    # The driver reads CUDA's variable where HIP's is not set, but torch does not always.
    os.environ.setdefault(_HIP, os.environ[_CUDA])
    return _HIP, _CUDA


def ids(variables: Sequence[str], count: int) -> list[str]:
    listed = _listed(variables[0]) if variables else []
    return listed[:count] if len(listed) >= count else list(map(str, range(count)))


def xpu_ids(xpu: Any, mask: str, count: int) -> list[str]:
    """Return each device's number in the mask, or an empty list unless all are found.

    The mask also numbers integrated GPUs, which torch hides while it sees a discrete one. So each
    number is tried in a process of its own.
    """
    wanted = [_XPU_IDENTITY.format(xpu.get_device_properties(index)) for index in range(count)]
    script = f"import torch; print({_XPU_IDENTITY!r}.format(torch.xpu.get_device_properties(0)))"
    trials = {
        number: subprocess.Popen(
            [sys.executable, "-c", script],
            env={**os.environ, mask: number},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for number in _listed(mask) or map(str, range(count + _MOST_INTEGRATED))
    }
    seen = {number: trial.communicate()[0].strip() for number, trial in trials.items()}
    found = [number for number in seen if seen[number].rpartition("\n")[2] in wanted]
    return found if len(found) == count else []


def identities(module: Any, ids: Sequence[str], is_rocm: bool) -> list[str]:
    """Return each device's UUID where there is one, and else its number.

    Two containers may know one card by different numbers, or two cards by the same.
    """
    numbers = list(ids)
    if is_rocm and (allowed := _listed(_ROCR)):  # HIP counts among these.
        with suppress(ValueError, IndexError):
            numbers = [allowed[int(name)] for name in ids]

    def by_torch(index: int) -> object:
        return module.get_device_properties(index).uuid

    def by_management_library(index: int) -> object:
        """Ask NVML or AMD SMI, since torch 2.4 has no `uuid`."""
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
