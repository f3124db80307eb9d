"""Finds out, only when needed, how the installed torch was built and what cards it sees."""

import os
import sys
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path

from testrunner.execution.processes.interpreter import Interpreter, NoAnswer
from testrunner.support.codec import from_json, to_json
from testrunner.support.disk.cache import Cache
from testrunner.support.records import frozen


@frozen
class Build:
    """The defaults leave nothing out: a torch that cannot be asked fails the tests themselves."""

    directory: str = ""
    cuda: bool = False
    hip: bool = False
    xpu: bool = False
    distributed: bool = True
    lapack: bool = True
    backends: tuple[str, ...] = ("gloo",)


@frozen
class Cards:
    gpus: int = 0
    capability: int = 0  # 89 is SM 8.9.
    architecture: str = ""
    memory: int = 0  # The bytes of each card.


@frozen
class _Cache:
    schema: int = 1
    stamp: str = ""
    build: Build = field(default_factory=Build)


class InstalledTorch:
    def __init__(self, interpreter: Interpreter, state: Path) -> None:
        self._interpreter = interpreter
        self._cache = Cache(state / "torch-build.json", _Cache)

    @cached_property
    def build(self) -> Build:
        """The answer is cached until torch's files change, since importing it takes seconds."""
        with suppress(OSError):
            cached = self._cache.load()
            if cached.stamp == self._stamp(cached.build):
                return cached.build
        build = from_json(Build, self._answer)
        with suppress(OSError):
            self._cache.save(_Cache(stamp=self._stamp(build), build=build))
        return build

    @cached_property
    def cards(self) -> Cards:
        return from_json(Cards, self._answer) if self.build.cuda or self.build.hip else Cards()

    @cached_property
    def _answer(self) -> bytes:
        with suppress(NoAnswer):
            return self._interpreter.ask("devices.build_query")
        return b"{}"

    def _stamp(self, build: Build) -> str:
        os.stat(build.directory)
        top = Path(build.directory)
        changed = [path.stat().st_mtime_ns for path in (*top.glob("*.py"), *top.glob("lib/*.*"))]
        return to_json([sys.executable, os.environ.get("PYTHONPATH"), max(changed, default=0)])
