"""Whether a job runs a test. Workers apply this to the metadata of the live classes."""

from dataclasses import field
from enum import Enum

from testrunner import metadata
from testrunner.errors import MetadataError
from testrunner.metadata import Frequency, Hardware, Isolation, Requirement
from testrunner.support.records import frozen
from testrunner.support.wording import counted, squash, unknown

UNCLASSIFIED = "unclassified"
PERIODIC = tuple(frequency for frequency in Frequency if frequency.is_periodic)

# PyTorch generates classes for these, but they need no card and no job is named after them.
HOST_VARIANTS = ("lazy", "meta")


@frozen
class Job:
    """A config on a device. A field left empty filters nothing."""

    config: str | None = None
    device: str | None = None
    device_count: int = 1
    frequencies: tuple[Frequency, ...] = ()
    hardware: tuple[str, ...] = ()
    like: str | None = None  # The type of device whose tests this one borrows.

    @property
    def device_type(self) -> str | None:
        """The device's type, as torch calls it."""
        return "cuda" if self.device == "rocm" else self.device

    @property
    def takes_periodic(self) -> bool:
        return any(frequency.is_periodic for frequency in self.frequencies)

    @property
    def name(self) -> str:
        """The name under which the history keeps the job's durations."""
        return (self.config or "all tests") + (f" on {self.device}" if self.device else "")

    def __str__(self) -> str:
        return f"{self.name} x{self.device_count}" if self.device_count > 1 else self.name


@frozen
class Traits:
    """One test's metadata, whichever way it was spelled."""

    hardware: Requirement | None = None
    frequency: Frequency = Frequency.PULL
    min_devices: int | None = None
    variant: str | None = None  # The device that PyTorch generated this class for.
    uses_several_devices: bool = False  # Guessed from its code, so it only ever admits.
    isolation: Isolation | None = None
    needs_just_one: bool = False  # The test's own metadata says that one device is enough.

    def devices_to_lease(self, available: int) -> int:
        """A multi-device test that states no number gets all devices, as PyTorch's tests expect."""
        is_multi = bool(self.hardware and self.hardware.kind.is_multi_device)
        if self.min_devices:
            least = 2 if is_multi else 1
            return min(available, max(self.min_devices, least))
        return available if is_multi or self.uses_several_devices else 1

    def __str__(self) -> str:
        return f"{self.hardware or UNCLASSIFIED}, {self.frequency}"


@frozen
class Declared:
    """A number of tests of one class with their metadata, as far as the source shows them."""

    owner: str  # The class's name; empty outside any class.
    count: int
    hardware: str | None = None
    frequency: str | None = None
    min_devices: int | None = None


class LeftOut(str, Enum):
    """Why a test is not in the job; the value completes "N tests ..."."""

    HARDWARE = "for other hardware"
    FREQUENCY = "of another frequency"
    NARROWED = "not in --hardware"
    DESELECTED = "deselected by pytest's options"
    UNLISTED = "not among the expected failures"


@frozen
class Decision:
    reason: str
    left_out: LeftOut | None = None
    frequency: Frequency = Frequency.PULL


def parse_tier(word: str) -> tuple[Frequency, ...]:
    """The frequencies that a job means by `word`: here `periodic` is every interval."""
    return PERIODIC if squash(word) == "periodic" else (metadata.parse_frequency(word),)


def parse_kind(word: str) -> str:
    """One value of `--hardware`: a kind, with or without devices, or `unclassified`."""
    kinds = [*map(str, Hardware), UNCLASSIFIED]
    for kind in kinds:
        if squash(kind) == squash(word):
            return kind
    try:
        return str(metadata.parse_hardware(word))
    except MetadataError:
        raise MetadataError(unknown("hardware kind", word, kinds)) from None


def decide(job: Job, traits: Traits) -> Decision:
    if job.device and (mismatch := _hardware_mismatch(job, traits)):
        return Decision(f"{traits}: {mismatch}", LeftOut.HARDWARE)
    if job.hardware and not any(_is_of_kind(job, traits, kind) for kind in job.hardware):
        return Decision(f"{traits}: the job takes only {', '.join(job.hardware)}", LeftOut.NARROWED)
    if job.frequencies and traits.frequency not in job.frequencies:
        tiers = ", ".join(job.frequencies)
        return Decision(f"{traits}: the job takes only {tiers}", LeftOut.FREQUENCY)
    if job.device:
        return Decision(f"{traits}: runs in {job}", frequency=traits.frequency)
    return Decision(f"{traits}: no device filters it", frequency=traits.frequency)


def _hardware_mismatch(job: Job, traits: Traits) -> str | None:
    device = job.device
    available = job.device_count
    needed = traits.min_devices or 1
    if requirement := traits.hardware:
        if requirement.kind is Hardware.GENERIC and device != "cpu":
            return "runs in the cpu job only"
        names = {device, job.device_type, job.like}
        if requirement.devices and names.isdisjoint(requirement.devices):
            return f"needs {' or '.join(requirement.devices)}, and the job is on {device}"
        if requirement.kind.is_multi_device:
            needed = max(needed, 2)
    host_variants = HOST_VARIANTS if device == "cpu" else ()
    if traits.variant not in (None, job.device_type, *host_variants):
        return f"is the {traits.variant} variant, and the job is on {device}"
    if available < needed:
        return f"needs {counted(needed, 'device')}, and the job has {available}"
    return None


def _is_of_kind(job: Job, traits: Traits, wanted: str) -> bool:
    if wanted == UNCLASSIFIED:
        return traits.hardware is None
    name, _, devices = wanted.partition(":")
    kind = Hardware(name)
    if kind.is_multi_device and traits.uses_several_devices:
        return job.device is None or job.device_count > 1
    if traits.hardware is None or traits.hardware.kind is not kind:
        return False
    return not devices or not set(devices.split(",")).isdisjoint(traits.hardware.devices)


@frozen
class Choice:
    """Why a class, or a test with metadata of its own, is in the job or not."""

    scope: str
    selected: bool
    reason: str
    count: int
    frequency: Frequency = Frequency.PULL


@frozen
class Grounds:
    """What a unit selected its tests by."""

    # The values of the options that may select.
    values: dict[str, str] = field(default_factory=dict)
    used: tuple[str, ...] = ()  # The options that did leave a test out.
    devices: int = 0  # If a test was left out for lack of devices, the fewest that one needs.
