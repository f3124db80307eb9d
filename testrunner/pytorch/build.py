"""How the installed torch was built, and what cards it sees. Asked only when that matters."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from testrunner.codec import MISMATCHES, from_json, to_json
from testrunner.execution.interpreter import Interpreter
from testrunner.files import replacing
from testrunner.reporting.directory import create_state_directory

SCHEMA = 1
_TIMEOUT = 120


@dataclass(frozen=True)
class Build:
    """The defaults leave nothing out: a torch that cannot be asked fails the tests themselves."""

    directory: str = ""
    cuda: bool = False
    hip: bool = False
    xpu: bool = False
    distributed: bool = True
    lapack: bool = True
    backends: tuple[str, ...] = ("gloo",)


@dataclass(frozen=True)
class Cards:
    gpus: int = 0
    capability: int = 0  # 89 is SM 8.9.
    architecture: str = ""


@dataclass(frozen=True)
class _Cache:
    schema: int = SCHEMA
    stamp: str = ""
    build: Build = field(default_factory=Build)


class InstalledTorch:
    def __init__(self, interpreter: Interpreter, state: Path) -> None:
        self._interpreter = interpreter
        self._cache = state / "torch-build.json"

    @cached_property
    def build(self) -> Build:
        """Kept until torch's files change, since importing it takes seconds."""
        with suppress(OSError, *MISMATCHES):
            cached = from_json(_Cache, self._cache.read_bytes())
            if (cached.schema, cached.stamp) == (SCHEMA, self._stamp(cached.build)):
                return cached.build
        build = from_json(Build, self._answer)
        with suppress(OSError):
            cached = _Cache(SCHEMA, self._stamp(build), build)
            create_state_directory(self._cache.parent)
            with replacing(self._cache) as file:
                file.write(to_json(cached))
        return build

    @cached_property
    def cards(self) -> Cards:
        return from_json(Cards, self._answer) if self.build.cuda or self.build.hip else Cards()

    @cached_property
    def _answer(self) -> bytes:
        with suppress(subprocess.TimeoutExpired):
            done = subprocess.run(
                [sys.executable, "-c", "from testrunner.pytorch.probe import main; main()"],
                cwd=self._interpreter.cwd,
                env=self._interpreter.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
            lines = done.stdout.splitlines()
            return next((line for line in lines if line.startswith(b'{"directory"')), b"{}")
        return b"{}"

    def _stamp(self, build: Build) -> str:
        os.stat(build.directory)
        top = Path(build.directory)
        changed = [path.stat().st_mtime_ns for path in (*top.glob("*.py"), *top.glob("lib/*.*"))]
        return to_json([sys.executable, os.environ.get("PYTHONPATH"), max(changed, default=0)])
