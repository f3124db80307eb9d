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

from testrunner.fleet.messages import SCHEMA, Status
from testrunner.fleet.server import Server

PASSWORD = "open-sesame-7"


class QueueServer:
    def __init__(self):
        self._program = shutil.which("valkey-server") or shutil.which("redis-server")
        assert self._program, "install Debian's redis-server, or conda-forge's valkey-server"
        # Not pytest's directory, whose path may be too long for a socket.
        self._directory = tempfile.TemporaryDirectory(prefix="queue-")
        self.path = Path(self._directory.name, "server")
        self.url = url_of(self.path)
        self.client = redis.Redis.from_url(self.url, decode_responses=True, retry=None)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._directory.cleanup()

    def start(self):
        options = {"port": 0, "unixsocket": self.path, "save": "", "requirepass": PASSWORD}
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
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

    def key(self, name, build="b"):
        return f"testrunner:{{{build}}}:{name}"

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


def url_of(path):
    return f"unix://:{PASSWORD}@{path}"


class Wire:
    """Passes connections on to the server. It drops that share of requests and of replies."""

    def __init__(self, server, seed=0):
        self.losses, self.is_down, self.cuts = 0.0, False, 0
        self._server, self._generator = server, random.Random(seed)
        path = tempfile.mktemp(dir=server.path.parent)
        self.url = url_of(path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(path)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                far.connect(str(self._server.path))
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
    client.settle_on(client.call(Status, "publish", build=header, postings=postings).epoch, lease)
    return client
