"""What `migrate` stores of `run_test.py`, beyond what any run asks of it."""

import os
from collections.abc import Iterator
from unittest import mock

from testrunner.protocol.with_script import Names
from testrunner.worker.upstream.rehearsal import Rehearsal
from testrunner.worker.upstream.script_import import Script


def lists(script: Script) -> dict[str, Names]:
    """The script's lists of names. The one for MPS has no variable, so its key is its option."""
    found = {
        name: tuple(value)
        for name, value in vars(script.module).items()
        if name.isupper() and isinstance(value, list | tuple | set)
        if all(isinstance(element, str) for element in value)
    }
    if "--mps" in script.option_names:
        found["--mps"] = tuple(script.select(["--mps"]))
    return found


def habits(script: Script, rehearsal: Rehearsal) -> Iterator[str]:
    """Yields the ways in which this version of the script behaves.

    Each is found by trying the script on a case in which the versions differ.
    """
    options = script.parse([])
    options.include = ["test_a", "test_ab"]
    options.exclude = ["test_a"]
    if not script.real("get_selected_tests")(options):
        yield "exclude_by_prefix"

    if "--mps" in script.option_names:
        with mock.patch.dict(os.environ):
            script.real("get_selected_tests")(script.parse(["--mps"]))
            if os.environ.get("PYTORCH_TESTING_DEVICE_ONLY_FOR") == "mps":
                yield "mps_classes_only"

    pull_request = {"IS_CI": True, "TEST_CONFIG": "other", "get_pr_number": lambda: 1}
    with (
        mock.patch.dict(vars(script.module), pull_request),
        mock.patch.dict(os.environ, GITHUB_WORKFLOW="pull", NO_TD=""),
    ):
        if not getattr(script.parse([]), "enable_td", False):
            yield "td_in_some_configs"

    with mock.patch.dict(vars(script.module), TEST_CONFIG="periodic"):
        commands = rehearsal.commands("test_any")
    if any("periodic" in " ".join(command.start.arguments) for command in commands):
        yield "periodic_marker"
