"""Recognises PyTorch's test classes and decorators. It goes by names, so it imports nothing."""

import inspect
import sys
from typing import Any

from testrunner.worker.process.import_hooks import after_import

INTERNAL = "torch.testing._internal"
GENERATORS = f"{INTERNAL}.common_device_type"

_MULTI_PROCESS_BASES = {"MultiProcessTestCase", "MultiProcContinuousTest", "MultiProcContinousTest"}


def variant(cls: type | None) -> str | None:
    """Return the device that `instantiate_device_type_tests` made this class for."""
    if cls is None or all(base.__name__ != "DeviceTypeTestBase" for base in cls.__mro__):
        return None
    device = str(getattr(cls, "device_type", "generic_device_type"))
    if device == "privateuse1":
        return str(sys.modules["torch"]._C._get_privateuse1_backend_name())
    return None if device == "generic_device_type" else device


def is_slow_test(function: object) -> bool:
    return any(vars(layer).get("slow_test") is True for layer in _wrappers(function))


def takes_several_devices(function: object) -> bool:
    """Whether the test has `deviceCountAtLeast`, which hands it all the devices there are."""
    return any("num_required_devices" in vars(layer) for layer in _wrappers(function))


def is_multi_device(cls: type | None) -> bool:
    if cls is None:
        return False
    if spawns_ranks(cls):
        return True
    methods = (v for base in cls.__mro__ for k, v in vars(base).items() if k.startswith("test"))
    return any(gpus_needed(method) > 1 for method in methods)


def spawns_ranks(cls: type) -> bool:
    return any(base.__name__ in _MULTI_PROCESS_BASES for base in cls.__mro__)


def gpus_needed(function: object) -> int:
    return max(map(_gpus_counted, _wrappers(function)), default=0)


def _gpus_counted(function: Any) -> int:
    """Read `x` from the wrapper that `skip_if_lt_x_gpu(x)` or `requires_world_size(x)` adds."""
    stated = [vars(function).get(name) for name in ("_min_gpus_required", "_required_world_size")]
    needed = max((number for number in stated if isinstance(number, int)), default=None)
    code = function.__code__
    # Released versions leave no attribute, only `x` in the wrapper's closure.
    if (
        needed is None
        and code.co_filename.endswith("common_distributed.py")
        and "x" in code.co_freevars
    ):
        needed = function.__closure__[code.co_freevars.index("x")].cell_contents
    return needed if isinstance(needed, int) else 0


def _wrappers(function: object) -> list[Any]:
    layers: list[Any] = []
    while inspect.isfunction(function) and function not in layers:
        layers.append(function)
        function = vars(function).get("__wrapped__")
    return layers


def names_of_device(device: str) -> tuple[str, ...]:
    """Add `privateuse1` for such a backend, which gets its name only once a class is set up."""
    custom = sys.modules["torch"]._C._get_privateuse1_backend_name()
    return (device, "privateuse1") if custom == device else (device,)


def generate_for(generators: Any, device: str) -> Any:
    """Have PyTorch make classes for this device, also where they have not opted in to it.

    Return their base class.
    """
    bases = generators.device_type_test_bases
    names = names_of_device(device)
    if base := next((base for base in bases if base.device_type in names), None):
        return base
    base = _base_for(generators, device)
    bases.append(base)
    return base


def generate_for_absent_device(device: str) -> None:
    """Have PyTorch generate this device's classes without it. They can be listed, not run."""

    def add_base(generators: Any) -> None:
        if device in ("mps", "xpu"):
            base = _base_for(generators, device)
            setattr(generators, f"TEST_{device.upper()}", True)  # A class must opt in to these.
        else:
            base = generate_for(generators, device)
        # With these answered, generating a test does not start the device.
        base.get_primary_device = classmethod(lambda cls: f"{device}:0")
        base.get_all_devices = classmethod(lambda cls: [f"{device}:0"])

    after_import(GENERATORS, add_base)


def _base_for(generators: Any, device: str) -> Any:
    own = getattr(generators, f"{device.upper()}TestBase", None)
    return own or type("BackendTestBase", (generators.DeviceTypeTestBase,), {"device_type": device})
