"""The command and the environment that every process of a run starts from."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from importlib.machinery import PathFinder
from pathlib import Path

import testrunner
from testrunner.metadata import DEVICE_COUNT_VARIABLE, DEVICE_VARIABLE
from testrunner.protocol.places import ANSWER
from testrunner.selection import Job
from testrunner.support.records import frozen
from testrunner.support.source.ownership import package_directories

HASH_SEED = "PYTHONHASHSEED"

_USERS_HASH_SEED = "TESTRUNNER_USERS_HASH_SEED"  # `worker/bootstrap.py` reads it.
_PACKAGE = Path(testrunner.__file__).resolve().parent
_QUERY_TIMEOUT = 120


class NoAnswer(Exception):
    pass


@frozen
class Interpreter:
    flags: tuple[str, ...]
    cwd: str
    environment: Mapping[str, str]  # The environment that tests see.
    hash_seed: str  # Parameters drawn from a set must be the same in every worker.
    answers: dict[tuple[str, ...], bytes] = field(default_factory=dict, compare=False)

    def command(self, module: str, *arguments: str) -> list[str]:
        """Return the command that calls `main` in this module of the worker package."""
        bootstrap = str(_PACKAGE / "worker" / "bootstrap.py")
        return [sys.executable, *self.flags, bootstrap, module, *arguments]

    def starting_environment(self, more: Mapping[str, str]) -> dict[str, str]:
        """Add the hash seed, which the process takes out again so that no child inherits it."""
        environment = {**self.environment, **more}
        environment[_USERS_HASH_SEED] = environment.get(HASH_SEED, "")
        environment[HASH_SEED] = self.hash_seed
        return environment

    def ask(self, module: str, *arguments: str) -> bytes:
        """Return the JSON that `main` prints in a throwaway process, as it may start a driver."""
        question = (module, *arguments)
        if question not in self.answers:
            self.answers[question] = self._ask(module, *arguments)
        return self.answers[question]

    def _ask(self, module: str, *arguments: str) -> bytes:
        try:
            done = subprocess.run(
                self.command(module, *arguments),
                cwd=self.cwd,
                env=self.starting_environment({}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_QUERY_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"its driver did not answer in {_QUERY_TIMEOUT} s") from None
        _, has_answered, answer = done.stdout.rpartition(ANSWER.encode())
        if not has_answered:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise NoAnswer(f"the check ended with code {done.returncode}: {last_line}")
        return answer.partition(b"\n")[0]


def interpreter(
    scratch: Path, cwd: Path, flags: Sequence[str], variables: Mapping[str, str], hash_seed: str
) -> Interpreter:
    environment = {**os.environ, **variables}
    if not _is_installed():
        search = [str(_expose_package(scratch))]
        if environment.get("PYTHONPATH"):
            search.append(environment["PYTHONPATH"])
        environment["PYTHONPATH"] = os.pathsep.join(search)
    # The same helper as multiprocessing uses to pass on -O, -W, -X and the like.
    inherited = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return Interpreter((*inherited, *flags), str(cwd), environment, hash_seed)


def job_variables(job: Job) -> dict[str, str]:
    variables = {}
    if job.device_type:
        variables = {DEVICE_VARIABLE: job.device_type, DEVICE_COUNT_VARIABLE: str(job.device_count)}
    if job.takes_periodic:
        # Without these, slow and periodic tests skip themselves.
        variables.update(PYTORCH_TEST_WITH_SLOW="1", PYTORCH_TEST_WITH_PERIODIC="1")
    return variables


def thread_variables(environment: Mapping[str, str], cores: int, workers: int) -> dict[str, str]:
    """MKL and OpenBLAS follow OpenMP's variable unless the user set their own."""
    if environment.get("OMP_NUM_THREADS"):
        return {}
    return {"OMP_NUM_THREADS": str(max(1, cores // workers))}


def _is_installed() -> bool:
    """Whether a fresh interpreter, anywhere, finds this very copy of the runner."""
    spec = PathFinder.find_spec("testrunner", package_directories())
    return spec is not None and spec.origin == testrunner.__file__


def _expose_package(scratch: Path) -> Path:
    """Make a directory with the runner alone: its checkout has a `tests/` and a `config/` too."""
    directory = scratch / "path"
    directory.mkdir(exist_ok=True)
    with suppress(OSError):
        (directory / "testrunner").symlink_to(_PACKAGE, target_is_directory=True)
    if not (directory / "testrunner").exists():
        shutil.copytree(_PACKAGE, directory / "testrunner")
    return directory
