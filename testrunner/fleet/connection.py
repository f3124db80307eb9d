"""One build on a Valkey or Redis server: calls to its script, and clear words for what fails."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from testrunner.errors import UsageError
from testrunner.fleet.messages import DAMAGE, SCHEMA
from testrunner.support.codec import from_json, to_json

DEFAULT_LEASE = 30.0

_Reply = TypeVar("_Reply")
_LEASE_RANGE = (1.0, 3600.0)
_LONGEST_ID = 200
_FROM_A_VARIABLE = "env:"  # Other users of a machine can read a command line.
_TIMEOUT = 8.0
# Before the server has answered once, the URL may just be wrong.
_FIRST_PATIENCE = 8.0
_LEAST_PATIENCE = 15.0
_PATIENCE_IN_A_HURRY = 2.0
_PAUSE = 0.2
_REFUSALS = {
    "FORGOTTEN": "has lost build {}, as after a restart without its data, or by evicting keys "
    "(maxmemory-policy has to be noeviction); start one with a new id",
    "SCHEMA": f"has build {{}} from another version of the runner; this one has schema {SCHEMA}",
    "OUTDATED": "is too old for build {}; it takes Valkey, or Redis 6.2 or later",
    "DAMAGED|WRONGTYPE|NOGROUP|user_script": "has damaged data for build {}, or has evicted some "
    "(maxmemory-policy has to be noeviction); use a new id",
}
# redis-py drops the code of an error for which it has a class, and which it has depends on its
# version. Older servers put a script's line before the code.
_TRANSIENT_CLASSES = ("ReadOnlyError", "TryAgainError", "ClusterDownError", "AskError")
_TRANSIENT_CODES = re.compile(r"\b(READONLY|NOREPLICAS|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|ASK)\b")
_MOVED = re.compile(r"(?:MOVED )?\d+ (?P<host>\S*):(?P<port>\d+)")
_RIGHTS = re.compile(r"NOPERM|\bACL\b|no permissions|user executing the script can't")
_SERVERS_OWN = re.compile(r"\b(OOM|MISCONF)\b|maxmemory")


class UnknownBuildError(UsageError):
    """No runner has published it, or it has expired."""


def checked_lease(seconds: float | None) -> float | None:
    if seconds is not None and not _LEASE_RANGE[0] <= seconds <= _LEASE_RANGE[1]:
        raise UsageError("--queue-lease must be from {:g} to {:g} seconds".format(*_LEASE_RANGE))
    return seconds


class Server:
    def __init__(self, url: str, build: str) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise UsageError("--queue needs redis-py; install it with: pip install redis") from None
        if not (0 < len(build) <= _LONGEST_ID and build.isprintable()):
            raise UsageError(f"--build must be one line of 1 to {_LONGEST_ID} characters")
        if url.startswith(_FROM_A_VARIABLE):
            name = url.removeprefix(_FROM_A_VARIABLE)
            url = os.environ.get(name, "")
            if not url:
                raise UsageError(f"--queue: the variable {name} is empty, and has to hold a URL")
        self.build = build
        self._errors = redis.exceptions
        self.epoch = ""  # Empty until the server has told it.
        self.patience = _FIRST_PATIENCE  # Seconds of an outage that are ridden out.
        self.is_in_a_hurry: Callable[[], object] | None = None
        # The braces keep all of a build's keys in one slot.
        self._prefix = f"testrunner:{{{quote(build, safe='')}}}:"
        try:
            url = url.strip()
            self.address = _without_secrets(url)
            options: Any = {"socket_timeout": _TIMEOUT, "retry": Retry(NoBackoff(), 0)}
            self._client = redis.Redis.from_url(url, protocol=2, **options)
            self._client.connection_pool.make_connection()
        except (ValueError, TypeError, redis.RedisError):
            # The library's own words may quote the password.
            raise UsageError(
                "--queue takes a URL such as redis://:PASSWORD@HOST:6379/0, rediss://HOST or "
                "unix:///PATH, with any special character of the password percent-encoded"
            ) from None
        stated = self._client.get_connection_kwargs()
        self._password = stated.get("password")
        self._place: dict[str, Any] = {}  # Empty for a Unix socket.
        if "path" not in stated:
            self._place = {
                "host": stated.get("host", "localhost"),
                "port": stated.get("port", 6379),
            }
        script = (files(__package__) / "build.lua").read_text(encoding="utf-8")
        self._script = self._client.register_script(script)

    def join_epoch(self, epoch: str, lease: float) -> None:
        self.epoch = epoch
        self.patience = max(_LEAST_PATIENCE, lease)

    def call(self, kind: type[_Reply], operation: str, **details: object) -> _Reply:
        """Call the script, again if the connection fails or in a failover.

        Every operation is safe to repeat.
        """
        request = to_json(
            {"operation": operation, "schema": SCHEMA, "epoch": self.epoch, **details}
        )
        errors = self._errors
        since = None
        while True:
            try:
                reply = self._script(keys=[self._prefix], args=[request])
            except errors.AuthenticationError:
                raise self._error("refuses the password in the URL, or wants one") from None
            except errors.RedisError as error:
                # ASK has the same text, but names a node that will only get the build.
                node = None if type(error) is errors.AskError else _MOVED.fullmatch(str(error))
                if not (node or self._is_transient(error)):
                    raise self._refusal(str(error)) from None
                since = since or time.monotonic()
                is_in_a_hurry = self.is_in_a_hurry and self.is_in_a_hurry()
                patience = _PATIENCE_IN_A_HURRY if is_in_a_hurry else self.patience
                waited = time.monotonic() - since
                if waited >= patience:
                    raise self._error(f"has not answered for {waited:.0f} s: {error}") from None
                self._reconnect(node)
                time.sleep(_PAUSE)
            else:
                with self.reading("its bookkeeping"):
                    return from_json(kind, reply)

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            text = f"has damaged data for build {self.build}, in {what}: {cause}; use a new id"
            raise self._error(text) from None

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _is_transient(self, error: Exception) -> bool:
        names = ("ConnectionError", "TimeoutError", *_TRANSIENT_CLASSES)
        classes = tuple(getattr(self._errors, name) for name in names)
        return isinstance(error, classes) or bool(_TRANSIENT_CODES.search(str(error)))

    def _reconnect(self, node: re.Match[str] | None) -> None:
        """Connect to the cluster's node that has the build, or else to what the URL now means."""
        pool = self._client.connection_pool
        pool.disconnect()
        pool.connection_kwargs.update(self._place)
        if node and self._place:
            host = node["host"] or self._place["host"]
            pool.connection_kwargs.update(host=host, port=int(node["port"]))
        pool.reset()

    def _refusal(self, text: str) -> UsageError:
        if _RIGHTS.search(text):
            return self._error(f"denies its user a right that docs/ci.md lists: {text}")
        if "UNKNOWN" in text:
            return UnknownBuildError(self._error(f"has no build {self.build}"))
        known = (words for code, words in _REFUSALS.items() if re.search(code, text))
        words = None if _SERVERS_OWN.search(text) else next(known, None)
        return self._error(words.format(self.build) if words else f"answers: {text}")

    def _error(self, text: str) -> UsageError:
        if self._password and ": " in text:
            text = text.replace(self._password, "***")
        return UsageError(f"the queue at {self.address} {text}")


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    if parts.fragment or (parts.scheme != "unix" and "@" in parts.path + parts.query.split("=")[0]):
        raise ValueError("a special character has ended the password early")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
