"""What a test file may import: class metadata, and the device that the job runs on."""

from testrunner.errors import MetadataError
from testrunner.metadata import Frequency, Hardware, classify, current_device, device_count

__version__ = "0.1.0"

__all__ = [
    "Frequency",
    "Hardware",
    "MetadataError",
    "classify",
    "current_device",
    "device_count",
]
