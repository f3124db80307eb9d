"""The entry point. It imports a command only once it is chosen, so that `--help` is instant."""

import importlib
import importlib.util
import io
import shlex
import sys
from collections.abc import Sequence

from testrunner.cli import arguments
from testrunner.errors import UsageError
from testrunner.model import ExitCode

_MODULES = {"list": "listing"}
_REQUIRED = {"psutil": "psutil", "pytest": "pytest", "yaml": "pyyaml"}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        request = _understand(sys.argv[1:] if argv is None else argv)
        module = _MODULES.get(request.command, request.command)
        command = importlib.import_module(f"testrunner.cli.{module}")
        exit_code = int(command.execute(request))
        sys.stdout.flush()
        return exit_code
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitCode.USAGE
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        from testrunner.reporting.output import discard_stdout

        discard_stdout()
        return ExitCode.FAILED
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitCode.FAILED


def _understand(argv: Sequence[str]) -> arguments.Request:
    """The words tell where the tests are, and that place tells how the words are read."""
    readings: list[arguments.Request | UsageError] = []
    for is_checkout in (False, True):
        try:
            readings.append(arguments.parse(argv, is_checkout))
        except UsageError as error:
            readings.append(error)
    _check_dependencies()
    from testrunner.cli.job import is_for_checkout

    valid = [reading for reading in readings if isinstance(reading, arguments.Request)]
    try:
        chosen = readings[is_for_checkout(valid[-1] if valid else None)]
    except UsageError:
        chosen = (valid or readings)[0]  # The command meets the same trouble, and reports it.
    if isinstance(chosen, UsageError):
        raise chosen
    return chosen


def _check_dependencies() -> None:
    missing = [name for module, name in _REQUIRED.items() if not _is_installed(module)]
    if missing:
        # The runner works without rich, but whoever is installing the rest will want it.
        missing += [] if _is_installed("rich") else ["rich"]
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise UsageError(f"missing {', '.join(missing)}; install with: {command}")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False
