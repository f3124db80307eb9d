"""What the controller asks of fork servers and hosts, and what they answer."""

from dataclasses import dataclass
from enum import Enum


class Depth(str, Enum):
    """How far a host has come."""

    START = "the session's start"
    FILE = "the collected file"


@dataclass(frozen=True)
class Measuring:
    """How to measure coverage."""

    data_file: str  # Each process adds a suffix.
    source: tuple[str, ...]


@dataclass(frozen=True)
class Layer:
    """One module that a fork server imports."""

    module: str
    dependencies_of: tuple[str, ...] = ()  # Also import what these import, but not them.
    changes: tuple[tuple[str, str | None], ...] = ()  # To the environment, before the import.


@dataclass(frozen=True)
class Warmup:
    layers: tuple[Layer, ...]
    pytest_args: tuple[str, ...]
    measuring: Measuring | None = None
    is_kept: bool = False  # For further runs.


@dataclass(frozen=True)
class ForkRequest:
    workplace: str
    log: str
    expected: int  # How many workers this server is likely to fork in all.


@dataclass(frozen=True)
class Forked:
    workplace: str
    pid: int


@dataclass(frozen=True)
class Exited:
    workplace: str
    exit_code: int


@dataclass(frozen=True)
class Ready:
    """The server has imported its layers and is safe to fork."""

    files: tuple[str, ...] = ()  # With other contents, these would have made another server.


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class Parked:
    """A host's first words."""

    workplace: str  # Of the worker that it is a copy of.
    depth: Depth
    slot: int | None  # If it knows which slot it is in, and so serves no other.
    has_imported: bool  # More than conftests and Python's own modules.


@dataclass(frozen=True)
class Declined:
    """A host is out of date."""

    workplace: str
    reason: str


Reply = Ready | Forked | Exited | Refused | Parked | Declined
