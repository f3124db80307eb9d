"""What the controller asks of fork servers and hosts, and what they answer."""

from testrunner.protocol.with_session import Collect, Conclude, HandOver
from testrunner.support.records import frozen

# These are slow to import, and register operators and more. So they are preloaded only for a
# file that has been seen to import them.
INDUCTOR = "torch._inductor.compile_fx"
OPINFO_TABLES = "torch.testing._internal.common_methods_invocations"
LEARNED_MODULES = (INDUCTOR, OPINFO_TABLES)


@frozen
class Measuring:
    """How to measure coverage."""

    data_file: str  # Each process adds a suffix.
    source: tuple[str, ...]


@frozen
class Layer:
    """One module that a fork server imports."""

    module: str
    dependencies_of: tuple[str, ...] = ()  # Also import what these import, but not them.
    # Changes to the environment, made before the import.
    changes: tuple[tuple[str, str | None], ...] = ()
    # An earlier worker of the same file has imported it. See `LEARNED_MODULES`.
    is_learned: bool = False


@frozen
class Warmup:
    layers: tuple[Layer, ...]
    pytest_args: tuple[str, ...]
    measuring: Measuring | None = None
    is_kept: bool = False  # The server stays for further runs.


@frozen
class ForkRequest:
    workplace: str
    log: str
    expected: int = 0  # How many workers this server is likely to fork in all.


@frozen
class Forked:
    workplace: str
    pid: int
    is_in_place: bool = False  # The host itself works on the assignment, so far.


@frozen
class Exited:
    workplace: str
    exit_code: int


@frozen
class WorkerKept:
    """The work is done, and its process goes on as the session."""

    workplace: str
    has_run_tests: bool = False
    is_spent: bool = False  # The process must run no further test.
    is_tainted: bool = False  # No process is left that is as it was before a failure.


@frozen
class Ready:
    """The server has imported its layers and is safe to fork."""

    files: tuple[str, ...] = ()  # With other contents, these would have made another server.


@frozen
class Refused:
    reason: str


@frozen
class HostReady:
    """The first message of a host."""

    token: str  # It comes from the host's assignment, which no other user can read.


@frozen
class Declined:
    """The host does not fork, since a fork would be unlike it."""

    workplace: str
    reason: str


Order = ForkRequest | Collect | HandOver | Conclude
Reply = Ready | Forked | Exited | WorkerKept | Refused | HostReady | Declined
