"""The entry point. It imports a command only once it is chosen, so that `--help` is instant."""

import importlib
import io
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec

from testrunner.cli import clashes, options
from testrunner.cli.arguments import Arguments, known_options, parse
from testrunner.errors import NoMatchError, UsageError
from testrunner.model.results import ExitCode
from testrunner.support.system import for_the_shell
from testrunner.support.wording import suggestion

_REQUIRED = {"psutil": "psutil", "pytest": "pytest", "yaml": "pyyaml"}
_NO_COMMANDS = {"help": "; did you mean '--help'?", "run": "; to run tests, give no command"}


def main(argv: Sequence[str] | None = None, program: tuple[str, ...] = ()) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    try:
        arguments = _parse_for_profile(argv, program or _program())
        command = importlib.import_module(f"testrunner.cli.commands.{arguments.command}")
        exit_code = int(command.execute(arguments))
        sys.stdout.flush()
        return exit_code
    except UsageError as error:
        hint = _word_meant(argv, error) or clashes.hint(argv)
        print(f"error: {error}{hint}", file=sys.stderr)
        return ExitCode.USAGE
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        from testrunner.reporting.text.output import discard_stdout

        discard_stdout()
        return ExitCode.FAILED
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitCode.FAILED


def _parse_for_profile(argv: Sequence[str], program: tuple[str, ...]) -> Arguments:
    """Parses the words both as pytest and as `run_test.py` would, and lets the profile choose.

    The words tell where the tests are, and that place tells how the words are read.
    """
    as_pytest = _parsed(argv, program, as_upstream=False)
    as_upstream = _parsed(argv, program, as_upstream=True)
    _check_dependencies()
    valid = [reading for reading in (as_pytest, as_upstream) if isinstance(reading, Arguments)]
    if valid and valid[0].command in options.WITHOUT_PYTEST:
        return valid[0]
    from testrunner.cli.requests import as_given
    from testrunner.engine.profiles import profile_of
    from testrunner.engine.request import Request

    try:
        request = as_given(valid[-1]) if valid else Request(program)
        chosen = as_upstream if profile_of(request.project).takes_upstream_options else as_pytest
    except UsageError:
        # The command meets the same trouble, and reports it.
        chosen = valid[0] if valid else as_pytest
    if isinstance(chosen, UsageError):
        raise chosen
    return chosen


def _parsed(
    argv: Sequence[str], program: tuple[str, ...], as_upstream: bool
) -> Arguments | UsageError:
    try:
        return parse(argv, program, as_upstream)
    except UsageError as error:
        return error


def _word_meant(argv: Sequence[str], error: UsageError) -> str:
    """Suggests a word for a mistyped command, or a mistyped option, which pytest may reject."""
    if rejected := re.search(r"unrecognized arguments: (--[^\s=]+)", str(error)):
        others = set(known_options(argv)) - {rejected[1]}
        return suggestion(rejected[1], sorted(others), cutoff=0.75)
    if isinstance(error, NoMatchError) and not error.hint and [error.word] == list(argv[:1]):
        return _NO_COMMANDS.get(error.word) or suggestion(error.word, options.COMMANDS)
    return ""


def _check_dependencies() -> None:
    missing = [name for module, name in _REQUIRED.items() if not _is_installed(module)]
    if missing:
        # The runner works without rich, but whoever is installing the rest will want it.
        if not _is_installed("rich"):
            missing.append("rich")
        command = for_the_shell([sys.executable, "-m", "pip", "install", *missing])
        raise UsageError(f"missing {', '.join(missing)}; install with: {command}")


def _is_installed(module: str) -> bool:
    with suppress(ImportError):
        return find_spec(module) is not None
    return False


def _program() -> tuple[str, ...]:
    script, python = sys.argv[0], sys.orig_argv[0]
    if (name := os.path.basename(script)) == "__main__.py":
        return python, "-m", "testrunner"
    if script.endswith(".py"):
        return python, script
    return (name if shutil.which(name) == script else script,)
