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
        request = arguments.parse(sys.argv[1:] if argv is None else argv)
        _check_dependencies()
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
