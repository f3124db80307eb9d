"""What a test class may say about itself, and how that is spelled."""

import os
import re
from collections.abc import Callable
from enum import Enum, IntEnum
from typing import TypeVar

from testrunner.errors import MetadataError
from testrunner.support.records import frozen
from testrunner.support.wording import squash, unknown

DEVICE_VARIABLE = "TESTRUNNER_DEVICE"
DEVICE_COUNT_VARIABLE = "TESTRUNNER_DEVICE_COUNT"

_Decorated = TypeVar("_Decorated")
_DEVICE_NAME = re.compile(r"[a-z][a-z0-9_]*")
_DEVICE_SPECIFIC = re.compile(r"((?:multi)?[\s_-]*device[\s_-]*specific)[\s_:-]*(.*)", re.DOTALL)


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Hardware(_Word):
    """The kinds of hardware. The specific ones take devices: `"device-specific:cuda"`."""

    GENERIC = "generic"
    DEVICE_GENERIC = "device-generic"
    DEVICE_SPECIFIC = "device-specific"
    MULTI_DEVICE_GENERIC = "multi-device-generic"
    MULTI_DEVICE_SPECIFIC = "multi-device-specific"

    @property
    def is_specific(self) -> bool:
        return self in (Hardware.DEVICE_SPECIFIC, Hardware.MULTI_DEVICE_SPECIFIC)

    @property
    def is_multi_device(self) -> bool:
        return self in (Hardware.MULTI_DEVICE_GENERIC, Hardware.MULTI_DEVICE_SPECIFIC)


class Frequency(_Word):
    """How often a class runs."""

    PULL = "pull"
    TRUNK = "trunk"
    PERIODIC_4H = "periodic:4h"
    PERIODIC_8H = "periodic:8h"
    PERIODIC_DAILY = "periodic:daily"
    PERIODIC_WEEKLY = "periodic:weekly"

    @property
    def is_periodic(self) -> bool:
        return self not in (Frequency.PULL, Frequency.TRUNK)


class Harm(IntEnum):
    """What a leak can do to later tests."""

    NONE = 0  # No later test can get at it.
    OUTPUT = 1  # Later tests log more or less.
    ADDITION = 2  # Later tests find something extra, such as a registration or a thread.
    RESULTS = 3  # Later tests run with another setting, or with other code.


class Isolation(_Word):
    """What gets a process of its own."""

    NONE = "none"
    FILE = "file"
    CLASS = "class"
    TEST = "test"


WITHIN_A_FILE = (Isolation.CLASS, Isolation.TEST)


@frozen
class Requirement:
    """A parsed `ci_hardware` value."""

    kind: Hardware
    devices: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}:{','.join(self.devices)}" if self.devices else str(self.kind)


def parse_device(text: str) -> str:
    name = text.strip().lower()
    if _DEVICE_NAME.fullmatch(name):
        return name
    raise MetadataError(
        f"expected a device type such as cpu or cuda, not {text!r}; "
        "to choose cards, set a variable such as CUDA_VISIBLE_DEVICES"
    )


def parse_hardware(value: object) -> Requirement:
    text = value.strip().lower() if isinstance(value, str) else ""
    if specific := _DEVICE_SPECIFIC.fullmatch(text):
        kind = next(kind for kind in Hardware if squash(kind) == squash(specific[1]))
        devices = tuple(dict.fromkeys(name.strip() for name in specific[2].split(",")))
        if all(map(_DEVICE_NAME.fullmatch, devices)):
            return Requirement(kind, devices)
        message = f"hardware {value!r} must name its devices, as in '{kind}:cuda,xpu'"
        raise MetadataError(message, "ci_hardware")
    for kind in Hardware:
        if squash(kind) == squash(text):
            return Requirement(kind)
    device = text.partition(":")[2].strip() or "cuda"
    valid = [f"{kind}:{device}" if kind.is_specific else str(kind) for kind in Hardware]
    raise MetadataError(unknown("hardware", value, valid), "ci_hardware")


_CLASSIFICATIONS = {
    "generic": Requirement(Hardware.GENERIC),
    "accelerator": Requirement(Hardware.DEVICE_GENERIC),
    **{
        name: Requirement(Hardware.DEVICE_SPECIFIC, (name,))
        for name in ("cpu", "cuda", "mps", "xpu")
    },
}


def parse_classification(value: object) -> Requirement | None:
    """Parse a `hw_classification`: a member of PyTorch's `HardwareClassification`, or its name.

    Returns None for a member that a later torch has added, which unlike a name cannot be a typo.
    """
    name = str(getattr(value, "name", value)).strip().lower()
    if name not in _CLASSIFICATIONS:
        if isinstance(value, Enum):
            return None
        valid = map(str.upper, _CLASSIFICATIONS)
        raise MetadataError(unknown("hw_classification", getattr(value, "name", value), valid))
    return _CLASSIFICATIONS[name]


def parse_frequency(value: object) -> Frequency:
    spelling = squash(value) if isinstance(value, str) else ""
    if spelling == "periodic":
        return Frequency.PERIODIC_DAILY
    for frequency in Frequency:
        if squash(frequency) == spelling:
            return frequency
    valid = [*map(str, Frequency), "periodic"]
    raise MetadataError(unknown("frequency", value, valid), "ci_frequency")


def parse_min_devices(value: object) -> int:
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1:
        return value
    message = f"ci_min_devices must be a whole number, 1 or more, not {value!r}"
    raise MetadataError(message, "ci_min_devices")


def parse_isolation(value: object, of_class: bool = False) -> Isolation:
    valid = [each for each in Isolation if not (of_class and each is Isolation.NONE)]
    for isolation in valid:
        if isinstance(value, str) and squash(value) == isolation:
            return isolation
    raise MetadataError(unknown("isolation", value, map(str, valid)), "ci_isolation")


PARSERS: dict[str, Callable[[object], object]] = {
    "ci_hardware": parse_hardware,
    "ci_frequency": parse_frequency,
    "ci_min_devices": parse_min_devices,
    "ci_isolation": lambda value: parse_isolation(value, of_class=True),
}


def classify(
    hardware: str | None = None,
    frequency: str | None = None,
    min_devices: int | None = None,
    isolation: str | None = None,
) -> Callable[[_Decorated], _Decorated]:
    """Validate and set the `ci_` attribute of each argument on a class or test.

    What is left out stays inherited.
    """
    attributes: dict[str, object] = {}
    if callable(hardware):
        raise MetadataError("classify needs arguments, as in @classify(hardware='generic')")
    if hardware is not None:
        attributes["ci_hardware"] = str(parse_hardware(hardware))
    if frequency is not None:
        attributes["ci_frequency"] = str(parse_frequency(frequency))
    if min_devices is not None:
        attributes["ci_min_devices"] = parse_min_devices(min_devices)
    if isolation is not None:
        attributes["ci_isolation"] = str(parse_isolation(isolation, of_class=True))

    def decorate(target: _Decorated) -> _Decorated:
        for name, value in attributes.items():
            setattr(target, name, value)
        return target

    return decorate


# Read once, because tests clear the environment. The runner sets them before any test starts.
_DEVICE = os.environ.get(DEVICE_VARIABLE)
_DEVICE_COUNT = os.environ.get(DEVICE_COUNT_VARIABLE)
_times_asked = 0


def current_device() -> str:
    """The job's device type, such as `"cuda"`; `"cpu"` where no job names one."""
    global _times_asked
    _times_asked += 1
    return _DEVICE or "cpu"


def times_asked_for_device() -> int:
    return _times_asked


def device_count() -> int:
    """How many devices of that type the job has."""
    return int(_DEVICE_COUNT or 1)
