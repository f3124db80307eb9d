"""What runners keep on the server, and what they exchange with `build.lua`. All of it is data."""

import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import TypeVar

from testrunner.support.codec import MISMATCHES, from_json, to_json
from testrunner.support.records import frozen

SCHEMA = 1
WIDEST = 0  # As a number of devices, this means the most that any runner of the build has.
MOST_DEATHS = 2
DAMAGE = (*MISMATCHES, IndexError, zlib.error)

_MOST_UNPACKED = 2**28
_Value = TypeVar("_Value")


def packed(data: bytes) -> str:
    """zlib's checksum also tells when the text has been damaged."""
    return b64encode(zlib.compress(data)).decode()


def unpacked(text: str) -> bytes:
    inflater = zlib.decompressobj()
    data = inflater.decompress(b64decode(text, validate=True), _MOST_UNPACKED)
    if not inflater.eof:
        raise ValueError("it is cut short, or longer than the limit of 256 MiB")
    return data


def escaped(text: str) -> str:
    """The server's JSON has no lone surrogates, which an id may."""
    return text.encode(errors="backslashreplace").decode()


def pack(value: object) -> str:
    return packed(to_json(value).encode())


def unpack(kind: type[_Value], text: str) -> _Value:
    return from_json(kind, unpacked(text))


@frozen
class Header:
    plan: str  # The text of a `plan.json` with one shard.
    premises: dict[str, str]  # What all runners must agree on.
    needs_tests: bool  # If false, a build that has no tests passes.


@frozen
class Entry:
    """A unit of the plan, or some of its tests that a runner has given away."""

    name: str
    unit: int  # Its place in the plan.
    devices: int = 1  # How many devices its runner must have.
    serial: bool = False
    tests: tuple[str, ...] | None = None
    variant: str = ""
    is_piece: bool = False

    def posted(self) -> "Posting":
        kind = "serial" if self.serial else "shared"
        return Posting(self.name, f"{self.devices}:{kind}", pack(self))


@frozen
class Posting:
    name: str
    lane: str
    entry: str


class Mark(IntEnum):
    """The state of a failure. A build has passed only if it ends with none marked."""

    EXCUSED = -2  # This removes the mark.
    UNCONCLUDED = -1  # A runner's plugins have yet to say whether it is one.
    SEEN = 0
    STANDS = 1


class End(str, Enum):
    NOT_YET = ""
    DONE = "done"
    CUT = "cut"  # Done if the build has been stopped, and else handed back.
    HANDED_BACK = "back"


@dataclass
class Parcel:
    """All that is new under one lease. The server drops it if that lease is lost."""

    lease: int  # 0 for what concerns the runner as a whole.
    events: str = ""
    coverage: str = ""
    marks: dict[str, Mark] = field(default_factory=dict)  # The key is the failure's name.
    gifts: list[Posting] = field(default_factory=list)
    ids: str = ""  # The test ids of the gifts' file, as this runner has collected them.
    end: End = End.NOT_YET
    tests: int = 0


@frozen
class Wish:
    """What a runner asks the server for, and what work it could give away."""

    idle: int = 0  # Its idle slots.
    takes_serial: bool = False
    takes_suspect: bool = True  # It accepts work that a lost runner held.
    takes_all: bool = False
    backlog: int = 0  # Milliseconds of work that it could give away.
    members: int = 0  # The workers that are on that backlog.
    failures: int = 0  # How many of the build's failures it wants named.


@frozen
class Grant:
    lease: int
    name: str
    entry: str
    deaths: int  # Runners that were lost while they held it.
    given: tuple[str, ...] = ()  # The entries that those runners have given away.
    ids: str = ""


@frozen
class Demand:
    """The idle slots and the backlog of the whole build."""

    idle: int = 0  # Slots for which no entry waits.
    backlog: int = 0
    members: int = 0


@frozen
class News:
    runner: int  # This runner's number; 0 if it has come to a finished build.
    runners: int  # How many runners are alive.
    open: int  # Entries that are not done, and that this runner could run.
    waiting: int  # The open entries that are not taken, and not serial.
    unfit: int  # Entries that are not done, and need more devices.
    tests: int
    failed: int
    demand: Demand
    failures: tuple[str, ...] = ()
    grants: tuple[Grant, ...] = ()
    lost: tuple[int, ...] = ()  # The leases that this runner has lost.
    stop: str = ""


@frozen
class Status:
    epoch: str  # Tells the build from another one of its id.
    header: str
    lease: int  # Milliseconds, as is `silence`.
    silence: int
    runners: int
    entries: int
    open: int
    tests: int
    failed: int
    has_ended: bool


@frozen
class Member:
    """A runner, as the server remembers it."""

    number: int
    joined: int
    heard: int
    has_left: bool


@frozen
class Books:
    entries: dict[str, str]  # The key of this and the next three is the entry's name.
    done: dict[str, str]  # The lease under which the entry was committed.
    holders: dict[str, str]
    deaths: dict[str, str]
    marks: dict[str, str]
    members: dict[str, str]
    posted: int
    logged: int
    widest: int
    seconds: float
    stop: str = ""
    reused: str = ""  # Why a runner that came after the end was refused.


@frozen
class Logged:
    runner: int
    lease: int
    name: str  # The entry's name.
    events: str
    coverage: str


@frozen
class Page:
    logged: tuple[Logged, ...] = ()
