"""What the controller asks of fork servers and hosts, and what they answer."""

from dataclasses import dataclass

from testrunner.protocol.with_session import Collect, Conclude, HandOver

# These are slow to import, and register operators and more. So they are preloaded only for a
# file that has been seen to import them.
INDUCTOR = "torch._inductor.compile_fx"
OPINFO_TABLES = "torch.testing._internal.common_methods_invocations"
LEARNED_MODULES = (INDUCTOR, OPINFO_TABLES)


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
    # Changes to the environment, made before the import.
    changes: tuple[tuple[str, str | None], ...] = ()
    # An earlier worker of the same file has imported it. See `LEARNED_MODULES`.
    is_learned: bool = False


@dataclass(frozen=True)
class Warmup:
    layers: tuple[Layer, ...]
    pytest_args: tuple[str, ...]
    measuring: Measuring | None = None
    is_kept: bool = False  # The server stays for further runs.


@dataclass(frozen=True)
class ForkRequest:
    workplace: str
    log: str
    expected: int = 0  # How many workers this server is likely to fork in all.


@dataclass(frozen=True)
class Forked:
    workplace: str
    pid: int
    is_in_place: bool = False  # The host itself works on the assignment, so far.


@dataclass(frozen=True)
class Exited:
    workplace: str
    exit_code: int


@dataclass(frozen=True)
class WorkerKept:
    """The work is done, and its process goes on as the session."""

    workplace: str
    has_run_tests: bool = False
    is_spent: bool = False  # The process must run no further test.
    is_tainted: bool = False  # No process is left that is as it was before a failure.


@dataclass(frozen=True)
class Ready:
    """The server has imported its layers and is safe to fork."""

    files: tuple[str, ...] = ()  # With other contents, these would have made another server.


@dataclass(frozen=True)
class Refused:
    reason: str


@dataclass(frozen=True)
class HostReady:
    """The first message of a host."""

    token: str  # It comes from the host's assignment, which no other user can read.


@dataclass(frozen=True)
class Declined:
    """The host does not fork, since a fork would be unlike it."""

    workplace: str
    reason: str


Order = ForkRequest | Collect | HandOver | Conclude
Reply = Ready | Forked | Exited | WorkerKept | Refused | HostReady | Declined
