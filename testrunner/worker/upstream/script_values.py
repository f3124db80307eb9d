"""What `migrate` stores of `run_test.py`, beyond what any run asks of it."""

import os
import runpy
import tempfile
from collections.abc import Iterator
from contextlib import suppress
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

    if _ranks_on_four_cards(script) == "3":
        yield "two_or_three_ranks"

    if "setup.py" in _first_build_command(script):
        yield "setup_py"


def _ranks_on_four_cards(script: Script) -> str | None:
    """The script counts the cards as it is imported, so it is imported once more."""
    if not script.real("DISTRIBUTED_TESTS_CONFIG"):
        return None
    with mock.patch("torch.cuda.device_count", return_value=4), mock.patch.dict(os.environ):
        backends = runpy.run_path(script.module.__file__)["DISTRIBUTED_TESTS_CONFIG"]
    return str(backends.get("gloo", {}).get("WORLD_SIZE"))


def _first_build_command(script: Script) -> list[str]:
    """The command with which the script begins to build its extensions. It is not started."""
    name = "test_cpp_extensions_aot_no_ninja"
    if name not in script.handlers:
        return []
    with (
        tempfile.TemporaryDirectory() as empty,  # The handler first deletes the last build.
        mock.patch("subprocess.Popen", side_effect=OSError) as popen,
        mock.patch.dict(os.environ),
        suppress(Exception),
    ):
        script.handlers[name](name, empty, script.parse([]))
    return list(popen.call_args.args[0]) if popen.called else []
