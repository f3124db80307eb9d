"""What a test file may import: class metadata, the job's device, and state to watch."""

from testrunner.errors import MetadataError
from testrunner.metadata import (
    Frequency,
    Hardware,
    Isolation,
    classify,
    current_device,
    device_count,
)
from testrunner.registration import register_state

__version__ = "0.1.0"

__all__ = [
    "Frequency",
    "Hardware",
    "Isolation",
    "MetadataError",
    "classify",
    "current_device",
    "device_count",
    "register_state",
]
