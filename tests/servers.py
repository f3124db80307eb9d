"""A real Valkey or Redis server on a socket of its own, and a way to it that can be cut."""

import random
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import redis
from harness import wait_until

from testrunner.fleet.connection import Server
from testrunner.fleet.messages import SCHEMA, Status

PASSWORD = "open-sesame-7"
LOOPBACK = "127.0.0.1"


class QueueServer:
    def __init__(self, port=0, **options):
        """With a port, it listens on loopback too."""
        self._program = shutil.which("valkey-server") or shutil.which("redis-server")
        assert self._program, "install Debian's redis-server, or conda-forge's valkey-server"
        # Not pytest's directory, whose path may be too long for a socket.
        self._directory = tempfile.TemporaryDirectory(prefix="queue-")
        self.path = Path(self._directory.name, "server")
        self.port, self._options = port, options
        self.url = url_of(port or self.path)
        self.client = redis.Redis.from_url(url_of(self.path), decode_responses=True, retry=None)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._directory.cleanup()

    def start(self):
        options = {"port": self.port, "bind": LOOPBACK, "unixsocket": self.path, "save": ""}
        options.update(requirepass=PASSWORD, masterauth=PASSWORD, **self._options)
        words = [
            word
            for name, value in options.items()
            for word in (f"--{name.replace('_', '-')}", str(value))
        ]
        self.process = subprocess.Popen(
            [self._program, *words], cwd=self.path.parent, stdout=subprocess.DEVNULL
        )
        wait_until(self._answers)

    def stop(self, keeps_data=False):
        if keeps_data:
            self.client.shutdown(save=True)
        else:
            self.process.kill()
        self.process.wait()

    def wait_for_a_refusal(self):
        """Of a call of the script from now on. Redis 6.2 gives all its errors the same code."""

        def has_refused():
            calls = self.client.info("commandstats").get("cmdstat_evalsha", {})
            return calls.get("failed_calls") or calls.get("rejected_calls")

        self.client.config_resetstat()
        wait_until(has_refused)

    def key(self, name, build="b"):
        return f"testrunner:{{{build}}}:{name}"

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def url_of(place):
    """Of a port or a socket's path."""
    if isinstance(place, int):
        return f"redis://:{PASSWORD}@{LOOPBACK}:{place}"
    return f"unix://:{PASSWORD}@{place}"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


class Wire:
    """Passes new connections on to `server`. It drops that share of requests and of replies."""

    def __init__(self, server, seed=0):
        self.losses, self.is_down, self.cuts = 0.0, False, 0
        self.server, self._generator = server, random.Random(seed)
        if server.port:
            self._listener = socket.create_server((LOOPBACK, 0))
            self.url = url_of(self._listener.getsockname()[1])
        else:
            path = tempfile.mktemp(dir=server.path.parent)
            self._listener = socket.create_server(path, family=socket.AF_UNIX)
            self.url = url_of(path)
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self.server.port:
                    far = socket.create_connection((LOOPBACK, self.server.port))
                else:
                    far = socket.socket(socket.AF_UNIX)
                    far.connect(str(self.server.path))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                if self.is_down or self._generator.random() < self.losses:
                    self.cuts += 1
                    break
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()


def published(server, entries, lease=30.0, build="b"):
    """The product's client, on a build with these entries and no plan."""
    client = Server(server.url, build)
    header = {"schema": SCHEMA, "epoch": "e", "header": "", "lease": round(1000 * lease)}
    postings = [entry.posted() for entry in entries]
    client.join_epoch(client.call(Status, "publish", build=header, postings=postings).epoch, lease)
    return client
