"""Implements `like: cuda`: PyTorch's test generators treat the job's device as they do another.

What they say of the device itself comes first. Nothing is imported here: each of their modules is
adapted when a test file imports it.
"""

import unittest
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any

from testrunner.worker.devices.torch_classes import (
    GENERATORS,
    INTERNAL,
    generate_for,
    names_of_device,
)
from testrunner.worker.process.import_hooks import after_import

# The classes that describe operators, modules and optimisers, by their module.
_INFOS = {
    "opinfo.core": "OpInfo",
    "common_modules": "ModuleInfo",
    "common_optimizers": "OptimizerInfo",
}


def borrow(device: str, like: str) -> None:
    likeness = _Likeness(device, like)
    after_import(GENERATORS, likeness.adapt_generators)
    for module, name in _INFOS.items():
        after_import(f"{INTERNAL}.{module}", partial(likeness.adapt, name))


class _DeviceAlias(str):
    """A device's name that also equals the `others`, for decorators that compare names."""

    others: tuple[str, ...]

    def __eq__(self, name: object) -> bool:
        return str.__eq__(self, name) is True or name in self.others

    def __ne__(self, name: object) -> bool:
        return not self == name

    def __contains__(self, name: object) -> bool:
        return self == name

    __hash__ = str.__hash__


class _Likeness:
    def __init__(self, device: str, like: str) -> None:
        self._device = device
        self._like = like
        # An expected failure of the other device may pass on this one, which would be an error.
        self._why_skipped = f"it is expected to fail on {like}"

    @property
    def _names(self) -> tuple[str, ...]:
        return names_of_device(self._device)

    def adapt_generators(self, module: Any) -> None:
        generate_for(module, self._device)
        module.NATIVE_DEVICES = (*module.NATIVE_DEVICES, self._device)
        _around(module, "filter_desired_device_types", self._desired)
        _around(module.skipIf, "__call__", self._for_both)
        _around(module.onlyOn, "__call__", self._for_both)
        _around(module.expectedFailure, "__call__", self._not_expecting)
        base = module.DeviceTypeTestBase
        base._get_dtypes = classmethod(self._dtypes_of(base._get_dtypes.__func__))

    def adapt(self, class_name: str, module: Any) -> None:
        info = getattr(module, class_name)
        for name in ("supported_dtypes", "supported_backward_dtypes"):
            if hasattr(info, name):
                _around(info, name, self._supported)
        _around(info, "get_decorators", self._decorators)

    def _desired(self, real: Any, bases: Any, except_for: Any = None, only_for: Any = None) -> Any:
        wanted = _listed(only_for)
        unwanted = _listed(except_for)
        if set(self._names).isdisjoint([*wanted, *unwanted]):
            if self._like in wanted:
                only_for = [*wanted, *self._names]
            elif self._like in unwanted:
                except_for = [*unwanted, *self._names]
        return real(bases, except_for, only_for)

    def _for_both(self, real: Any, decorator: Any, test: Any) -> Any:
        stated = decorator.device_type
        if isinstance(stated, str) and stated == self._like:
            decorator.device_type = _DeviceAlias(stated)
            decorator.device_type.others = self._names
        elif self._like in (listed := _listed(stated)):
            decorator.device_type = [*listed, *self._names]
        return real(decorator, test)

    def _not_expecting(self, real: Any, decorator: Any, test: Any) -> Any:
        test = real(decorator, test)
        dtype = getattr(decorator, "dtype", None)
        if decorator.device_type != self._like:
            return test

        @wraps(test)
        def skipping(case: Any, *args: Any, **kwargs: Any) -> Any:
            is_ours = getattr(case, "device_type", None) in self._names
            if is_ours and dtype in (None, kwargs.get("dtype")):
                raise unittest.SkipTest(self._why_skipped)
            return test(case, *args, **kwargs)

        return skipping

    def _dtypes_of(self, real: Any) -> Callable[[Any, Any], Any]:
        def dtypes(cls: Any, test: Any) -> Any:
            stated = getattr(test, "dtypes", {}) if cls.device_type in self._names else {}
            choices = (stated[name] for name in (self._device, self._like) if name in stated)
            return next(choices, real(cls, test))

        return dtypes

    def _supported(self, real: Any, info: Any, device_type: Any) -> Any:
        is_ours = str(device_type).partition(":")[0] in self._names
        stated = getattr(info, "dtypesIf", {})
        # OpInfo fills in CUDA's own set for some devices.
        has_own = stated.get(self._device) not in (None, stated.get(self._like))
        return real(info, self._like if is_ours and not has_own else device_type)

    def _decorators(
        self, real: Any, info: Any, cls: str, test: str, device: str, *more: Any
    ) -> Any:
        if device not in self._names:
            return real(info, cls, test, device, *more)
        own = real(info, cls, test, self._device, *more)
        borrowed = [
            unittest.skip(self._why_skipped) if each is unittest.expectedFailure else each
            for each in real(info, cls, test, self._like, *more)
            if not any(each is other for other in own)
        ]
        return borrowed + own


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    real = getattr(owner, name)
    setattr(owner, name, wraps(real)(lambda *args, **kwargs: wrapper(real, *args, **kwargs)))


def _listed(devices: str | Iterable[str] | None) -> list[str]:
    return [devices] if isinstance(devices, str) else list(devices or ())
