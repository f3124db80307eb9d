"""The public API: class metadata, the job's device, state to watch, and the command line."""

import os
import sys
from collections.abc import Sequence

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
    "main",
    "register_state",
]


def main(argv: Sequence[str | os.PathLike[str]] | None = None) -> int:
    """Do what `run-tests` does with these arguments, or `sys.argv`'s. Returns the exit code."""
    from testrunner.cli.main import main as run_command

    if isinstance(argv, str):
        raise TypeError(f"main takes a list of arguments, not the string {argv!r}")
    words = sys.argv[1:] if argv is None else [os.fspath(word) for word in argv]
    try:
        return int(run_command(words, (sys.executable, "-m", "testrunner")))
    except SystemExit as stop:  # argparse exits after --help or --version.
        return int(stop.code or 0)
