"""Learns how the script starts a file, by letting it do so with a `Popen` that starts nothing."""

import argparse
import copy
import os
import subprocess
import sys
from dataclasses import replace
from typing import Any
from unittest import mock

from testrunner.protocol.with_script import REPORT_SOURCE, Pass
from testrunner.support.records import frozen
from testrunner.worker.upstream.script_import import Script

# These handlers only start their file. Any other may build or delete, so it is not rehearsed.
_HARMLESS_HANDLERS = (
    "run_test_with_subprocess", "test_distributed", "run_gloo_test", "run_common_test",
    "run_pg_wrapper_test",
)  # fmt: skip


def _parser() -> argparse.ArgumentParser:
    """A parser for the arguments whose work the runner does in its own way."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name in ("--shard-id", "--num-shards", "--sc", "--tb", "--color", "-r"):
        parser.add_argument(name)
    for name in (
        "--use-pytest", "--print-items", "--import-slow-tests", "--import-disabled-tests",
        "--rerun-disabled-tests", "--flake-finder", "--showlocals", "--subprocess", "-x", "-v",
    ):  # fmt: skip
        parser.add_argument(name, action="store_true")
    parser.add_argument("--reruns", type=int, default=0)
    parser.add_argument("--flake-runs", type=int, default=1)
    parser.add_argument("-p", dest="plugins", action="append", default=[])
    parser.add_argument("-k", dest="keyword", default="")
    return parser


@frozen
class Command:
    start: Pass
    repeats: int  # How often each disabled test is run.


class Rehearsal:
    def __init__(self, script: Script, environment: dict[str, str]) -> None:
        """`environment` is the one that the script was started with."""
        self._script, self._environment, self._parser = script, environment, _parser()
        # This stands for each process that the script starts for a file.
        self._passed = mock.MagicMock(spec=subprocess.Popen, returncode=0, args=())
        self._passed.wait.return_value = self._passed.poll.return_value = 0
        self._passed.communicate.return_value = ("", "")
        self._passed.__enter__.return_value = self._passed

    def is_safe(self, name: str) -> bool:
        handler = self._script.handlers.get(name)
        return handler is None or getattr(handler, "__name__", "") in _HARMLESS_HANDLERS

    def passes(self, name: str) -> tuple[Pass, ...] | None:
        """The ways in which the script starts a file.

        It is None if only the file's handler can run it, and empty if nothing was learned.
        """
        if not self.is_safe(name):
            return None
        by_backend: dict[str, list[Pass]] = {}
        for command in self.commands(name):
            by_backend.setdefault(command.start.backend, []).append(command.start)
        passes = [_merged(starts) for starts in by_backend.values()]
        if None in passes or (name in self._script.handlers and not passes):
            return None
        return tuple(each for each in passes if each is not None)

    def commands(self, name: str) -> list[Command]:
        """The commands that the script starts for a file, or none if the script fails on it."""
        commands = []
        real_popen = subprocess.Popen

        def popen(words: Any, *args: Any, **kwargs: Any) -> Any:
            if f"{name}.py" not in str(words):
                return real_popen(words, *args, **kwargs)
            commands.append(self._read(name, list(map(str, words)), kwargs.get("env")))
            return self._passed

        options = copy.copy(self._script.options)
        options.include = [name]
        options.exclude = []
        options.pipe_logs = False
        with mock.patch.object(subprocess, "Popen", popen), mock.patch.dict(os.environ):
            try:
                has_passed = self._script.start(name, options)
            except Exception:
                has_passed = False
        return commands if has_passed else []

    def doctests(self, name: str) -> tuple[Pass, bool] | None:
        """How the script runs the doctests, and whether a warning fails them."""
        passes = []

        def doctest_module(*_: Any, **__: Any) -> dict[str, int]:
            passes.append(Pass(self._variables(None)))
            return {"n_failed": 0, "n_warned": 1}

        xdoctest = mock.Mock(runner=mock.Mock(doctest_module=doctest_module))
        sys.modules["xdoctest"] = xdoctest
        with mock.patch.dict(os.environ):
            has_passed = self._script.start(name, copy.copy(self._script.options))
        return (passes[0], not has_passed) if len(passes) == 1 else None

    def _read(self, name: str, words: list[str], environment: Any) -> Command:
        file = next(index for index, word in enumerate(words) if word.endswith(f"{name}.py"))
        known, others = self._parser.parse_known_args(words[file + 1 :])
        for plugin in known.plugins:
            if plugin != "no:xdist":
                others += ["-p", plugin]
        start = Pass(
            variables=self._variables(environment),
            arguments=tuple(others),
            keyword=known.keyword,
            launcher=tuple(filter(None, words[: words.index(sys.executable)])),
            isolates=known.subprocess,
            has_reruns=known.reruns > 0,
        )
        return Command(start, known.flake_runs)

    def _variables(self, environment: Any) -> dict[str, str]:
        now = os.environ if environment is None else environment
        return {name: value for name, value in now.items() if self._environment.get(name) != value}


def _merged(starts: list[Pass]) -> Pass | None:
    """Merges the commands for one backend, if one worker can stand for them all."""
    *earlier, last = starts
    if all(_without_output_paths(start) == _without_output_paths(last) for start in earlier):
        return last
    # Some classes each have a command, and the last one has a process for each other test.
    classes = tuple(start.keyword for start in earlier)
    if not last.isolates or last.keyword != f"not ({' or '.join(classes)})":
        return None
    whole = replace(last, keyword="")
    if any(
        _without_output_paths(replace(s, keyword="", isolates=True)) != _without_output_paths(whole)
        for s in earlier
    ):
        return None
    return replace(whole, shared_classes=classes)


def _without_output_paths(start: Pass) -> Pass:
    """Older scripts run each backend twice, and change only where it leaves its files."""
    places = dict.fromkeys(("TEMP_DIR", REPORT_SOURCE), "")
    return replace(start, variables={**start.variables, **places})
