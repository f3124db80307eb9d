"""Imports `run_test.py`, and lets its `main` go as far as the point where tests would start."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any, NoReturn
from unittest import mock

from testrunner.protocol.with_script import SCRIPT

# These functions of the script are mocked. The runner needs none of the packages that
# `check_pip_packages` insists on, and does the work of the others itself.
_LEFT_TO_THE_RUNNER = ("check_pip_packages", "get_test_case_configs", "gen_ci_artifact")


class Script:
    def __init__(self, root: str) -> None:
        self.root = root
        path = os.path.join(root, SCRIPT)
        sys.argv[:] = [path]
        sys.path.insert(0, root)
        spec: Any = spec_from_file_location("run_test", path)
        self.module: Any = module_from_spec(spec)
        sys.modules["run_test"] = self.module
        spec.loader.exec_module(self.module)
        self._real = dict(vars(self.module))

        self.tests: list[str] = list(self.module.TESTS)
        self.handlers: dict[str, Any] = self._real.get("CUSTOM_HANDLERS", {})
        self.option_names = self._option_names()
        # `run_main` fills these in.
        self.options: Any = None
        self.selected: list[str] = []
        self.remarks: list[str] = []
        self.batch: list[Any] | None = None

    def real(self, name: str) -> Any:
        """Returns a global as the script defines it, before any patch, or else None."""
        return self._real.get(name)

    def words_for(self, options: Iterable[Sequence[str]]) -> list[str]:
        """The words of those options that the script has.

        Only whole names count, since it would take pytest's `--ignore` for an abbreviation.
        """
        known = (words for words in options if words[0].partition("=")[0] in self.option_names)
        return [word for words in known for word in words]

    def parse(self, words: Sequence[str]) -> Any:
        with mock.patch.object(sys, "argv", [sys.argv[0], *words]):
            options = self._real["parse_args"]()
        # The script removes what it excludes from this list, which by default is its `TESTS`.
        options.include = list(options.include)
        return options

    def select(self, words: Sequence[str]) -> list[str]:
        """The files that the script selects, with no target determination and no side effect."""
        with mock.patch.dict(os.environ):
            return list(self._real["get_selected_tests"](self.parse(words)))

    def run_main(self, words: Sequence[str], allows_td: bool, then: Callable[[], NoReturn]) -> None:
        """Runs the script's `main`, and calls `then` where the tests would start.

        `then` has to end the process, or the script would go on to publish its metrics.
        """

        def parse_args() -> Any:
            self.options = self.parse(words)
            self.options.coverage = False  # Otherwise the script would erase the data so far.
            if not allows_td:
                self.options.enable_td = False
            return self.options

        def get_selected_tests(*args: Any, **kwargs: Any) -> Any:
            with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
                selected = self._real["get_selected_tests"](*args, **kwargs)
            self.selected = list(selected)
            self.remarks = output.getvalue().splitlines()
            return selected

        def run_tests(batch: Iterable[Any], *_: Any, **__: Any) -> NoReturn:
            self.batch = list(batch)
            then()

        sys.argv[1:] = words
        vars(self.module).update({name: mock.Mock() for name in _LEFT_TO_THE_RUNNER})
        vars(self.module).update(
            parse_args=parse_args, get_selected_tests=get_selected_tests, run_tests=run_tests
        )
        if self.real("run_tests"):
            try:
                self.module.main()
            except SystemExit as stop:
                if stop.code:
                    raise
        else:
            get_selected_tests(parse_args())  # Nothing would keep its `main` from running tests.
        then()

    def start(self, name: str, options: Any) -> bool:
        """Has the script run one file, in this process. Returns whether that has passed."""
        options.pytest = True
        options.upload_artifacts_while_running = False
        test = self._as_test(name)
        if not self.real("run_tests"):
            return bool(self.handlers[name](test, self.root, options) == 0)
        failures: list[Any] = []
        # The script would start a pool and not use it. If it does use this one, that must raise.
        context = mock.Mock(spec=["Pool"])
        context.Pool.return_value = mock.Mock(spec=["close", "join", "terminate"])
        replaced = {"must_serial": lambda _: True, "get_context": lambda _: context}
        with mock.patch.dict(vars(self.module), replaced):
            try:
                self._real["run_tests"]([test], self.root, options, failures)
            except Exception:
                # The script raises at a failure, and some versions then stumble over their pool.
                if not failures:
                    raise
        return not failures

    def _as_test(self, name: str) -> Any:
        kind = self.real("ShardedTest")
        return kind(name, 1, 1) if kind else name

    def _option_names(self) -> set[str]:
        names: set[str] = set()

        def look(parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
            names.update(parser._option_string_actions)
            raise StopIteration

        patch = mock.patch.object(argparse.ArgumentParser, "parse_known_args", look)
        with patch, suppress(StopIteration):
            self._real["parse_args"]()
        return names
