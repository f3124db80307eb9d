"""A PrivateUse1 backend written in Python: `--device tinychip`. It needs torch 2.13.

Its tensors keep their data in a CPU tensor, and its operators are the CPU's. Like any backend that
is being brought up, it lacks some: see `tinychip-failures.json`.
"""

import os
import types

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "tinychip"
_MISSING = ("aten::cumsum", "aten::erfinv", "aten::sort")
_statistics = {"allocation.all.allocated": 0}


def device_count():
    return len(os.environ.get("TINYCHIP_VISIBLE_DEVICES", "0,1").split(","))


class ChipTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        chip = cls._make_wrapper_subclass(
            cls, host.shape, dtype=host.dtype, device=f"{NAME}:0", **layout
        )
        chip.host = host
        _statistics["allocation.all.allocated"] += 1
        return chip

    def __repr__(self):
        return f"ChipTensor({self.host})"

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, *args, **(kwargs or {}))


def _compute(operator, *args, **kwargs):
    if operator._schema.name in _MISSING:
        raise NotImplementedError(f"The operator '{operator.name()}' is not implemented for {NAME}")
    given = {id(a.host): a for a in args if isinstance(a, ChipTensor)}
    stays = torch.device(kwargs.get("device") or NAME).type == NAME
    if operator is torch.ops.aten.copy_.default:
        stays = isinstance(args[0], ChipTensor)
    if kwargs.get("device"):
        kwargs["device"] = "cpu"
    args, kwargs = tree_map(lambda a: a.host if isinstance(a, ChipTensor) else a, (args, kwargs))

    def to_chip(value):
        if not (stays and isinstance(value, torch.Tensor)):
            return value
        return given[id(value)] if id(value) in given else ChipTensor(value)

    return tree_map(to_chip, operator(*args, **kwargs))


_module = types.ModuleType(f"torch.{NAME}")
vars(_module).update(
    device_count=device_count,
    is_available=lambda: True,
    is_initialized=lambda: True,
    current_device=lambda: 0,
    synchronize=lambda: None,
    manual_seed_all=lambda seed: None,
    memory_stats=lambda: dict(_statistics),
    _is_in_bad_fork=lambda: False,
)
_setup_privateuseone_for_python_backend(NAME, _module)

# Every new tensor comes from one of these two.
_library = torch.library.Library("aten", "IMPL")
for _operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
    _library.impl(_operator, lambda *a, _op=_operator, **k: _compute(_op, *a, **k), "PrivateUse1")
