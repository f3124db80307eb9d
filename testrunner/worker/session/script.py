"""Runs a test file as `__main__`, as PyTorch's files need.

Their `__main__` block decides whether to run at all, and turns on checks. The runner takes over at
the point where that block calls `pytest.main` or `unittest.main`.
"""

import dis
import os
import sys
import traceback
import unittest
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import SourceFileLoader
from itertools import pairwise
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import pytest

from testrunner.protocol.from_worker import FileSkipped, Problem
from testrunner.worker import pytest_internals as internals
from testrunner.worker.process.channel import Channel

RunPytest = Callable[[Sequence[str], Sequence[object]], int]

_IS_MAIN = (("LOAD_NAME", "__name__"), ("LOAD_CONST", "__main__"))


def run(
    path: str,
    args: list[str],
    main_args: Sequence[str],
    before: Callable[[], None],
    after: Callable[[], None],
    run_pytest: RunPytest,
    channel: Channel,
) -> int:
    """Does what `python path args` does, and returns its exit code."""
    name = os.path.relpath(path)
    sys.argv[:] = [name, *main_args, *args]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    before()
    takeover = _Takeover(path, args, run_pytest, channel)
    exit_code, error = _execute(path)
    after()
    if error:
        channel.send(Problem(f"failed when run as __main__:\n{error}"))
    if takeover.exit_code is None and exit_code == 0:
        channel.send(FileSkipped("it started no tests when run as __main__"))
    # The script may ignore what pytest returned, or fail after pytest passed.
    if takeover.exit_code not in (None, pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        return takeover.exit_code
    return exit_code


def is_script(path: str) -> bool:
    """Whether a file of a checkout has to run as `__main__`.

    All do, but for plain pytest and unittest files without a `__main__` block. This reads the
    file's bytecode, so that no comment or string has a say.
    """
    try:
        instructions = list(dis.get_instructions(_compiled(path)))
    except (OSError, SyntaxError, ValueError):
        return True  # It fails as a script, where pytest would call the command line wrong.
    imports = (str(each.argval) for each in instructions if each.opname.startswith("IMPORT_"))
    if any(name == "run_tests" or name.startswith("torch.testing._internal") for name in imports):
        return True
    steps = ((each.opname, each.argval) for each in instructions if each.opname != "EXTENDED_ARG")
    pairs = pairwise(steps)
    return any(pair in (_IS_MAIN, _IS_MAIN[::-1]) for pair in pairs)


@cache
def _compiled(path: str) -> CodeType:
    return compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)


def _execute(path: str) -> tuple[int, str]:
    """Returns the script's exit code, and the traceback of what it has raised."""
    # The module object is reused, since preloaded code such as multiprocessing holds on to it.
    namespace = vars(sys.modules["__main__"])
    for leftover in [name for name in namespace if not name.startswith("__")]:
        del namespace[leftover]
    loader = SourceFileLoader("__main__", path)
    namespace.update(__doc__=None, __file__=path, __cached__=None, __loader__=loader)
    try:
        exec(_compiled(path), namespace)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0, ""
        print(stop.code, file=sys.stderr)
        return 1, ""
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        text = "".join(traceback.format_exception(type(error), error, frames))
        print(text, end="", file=sys.stderr)
        return 1, text.rstrip()
    return 0, ""


class _Takeover:
    """Replaces `pytest.main` and `unittest.main` until the script calls one of them."""

    def __init__(self, path: str, args: list[str], run_pytest: RunPytest, channel: Channel) -> None:
        self.exit_code: int | None = None
        self._path = path
        self._args = args
        self._run_pytest = run_pytest
        self._channel = channel
        self._started = False
        self._pytest_main = pytest.main
        self._unittest_main = unittest.TestProgram.__init__
        # A bound method would not be passed the `TestProgram`, so the second is a function.
        self._install(
            self._from_pytest, lambda *args, **kwargs: self._from_unittest(*args, **kwargs)
        )

    def _install(self, pytest_main: Any, unittest_main: Any) -> None:
        pytest.main = pytest_main
        unittest.TestProgram.__init__ = unittest_main  # type: ignore[method-assign]

    def _from_pytest(self, args: Any = None, plugins: Any = None) -> int:
        if self._started or not self._channel.is_ours:
            return self._pytest_main(args, plugins)
        given = [str(arg) for arg in args or () if arg != "--use-main-module"]
        # PyTorch's `run_tests` hands our arguments back, less the ones that it took for itself.
        if not any(arg in given for arg in self._args if arg.startswith("--rootdir=")):
            own = [arg for arg in given if os.path.abspath(arg) != self._path]
            given = [self._path, *own, *self._args]
        return self._run(given, plugins or ())

    def _from_unittest(self, program: Any, *args: Any, **kwargs: Any) -> None:
        if self._started or not self._channel.is_ours:
            return self._unittest_main(program, *args, **kwargs)
        exit_code = self._run([self._path, *self._args], ())
        passed = exit_code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        program.result = SimpleNamespace(wasSuccessful=lambda: passed)
        if kwargs.get("exit", True):
            sys.exit(exit_code)

    def _run(self, args: list[str], plugins: Sequence[object]) -> int:
        self._started = True
        self._install(self._pytest_main, self._unittest_main)
        self.exit_code = self._run_pytest(args, [*plugins, _MainModulePlugin(Path(self._path))])
        return self.exit_code


class _MainModulePlugin:
    """Collects from the running script instead of importing the file a second time."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        if module_path != self._path:
            return None
        return internals.MainModule.from_parent(parent, path=module_path)
