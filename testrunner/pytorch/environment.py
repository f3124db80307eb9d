"""What CI's variables and `run_test.py`'s options mean for the settings and for the workers."""

import re
import sys
from argparse import Namespace
from os import environ

from testrunner.errors import UsageError
from testrunner.quantities import parse_whole
from testrunner.settings.checkout_lists import Habit, Names
from testrunner.settings.files import Layer

_TIMEOUT = 1800.0


def is_ci() -> bool:
    return bool(environ.get("CI"))


def is_truthy(name: str) -> bool:
    return environ.get(name, "").strip().lower() not in ("", "0", "false", "off")


def is_on(name: str) -> bool:
    """PyTorch's own switches take nothing else."""
    return environ.get(name) == "1"


def test_config() -> str:
    return environ.get("TEST_CONFIG", "")


def build_environment() -> str:
    return environ.get("BUILD_ENVIRONMENT", "")


def pipes_logs(flags: Namespace) -> bool:
    return bool(flags.pipe_logs) or (is_ci() and not is_truthy("VERBOSE_TEST_LOGS"))


def reruns_disabled(flags: Namespace) -> bool:
    return bool(flags.rerun_disabled_tests) or is_on("PYTORCH_TEST_RERUN_DISABLED_TESTS")


def takes_periodic_only(habits: Names) -> bool:
    return test_config() == "periodic" and Habit.PERIODIC_MARKER in habits


def reruns_in_process() -> int:
    return _count("PYTORCH_NUM_PYTEST_RERUNS")


def default_settings(flags: Namespace) -> Layer:
    """The project's own settings beat these."""
    if flags.enable_timeout or (is_ci() and not is_truthy("NO_TEST_TIMEOUT")):
        is_long = "slow" in test_config() + " " + build_environment() or test_config() == "periodic"
        return {"test_timeout": _TIMEOUT * (2 if is_long or flags.dynamo else 1)}
    return {"test_timeout": 0.0} if is_truthy("NO_TEST_TIMEOUT") else {}


def stated_settings(flags: Namespace) -> Layer:
    """Only the runner's own options beat these."""
    if flags.dynamo and flags.inductor:
        raise UsageError("--dynamo and --inductor exclude each other")
    layer: Layer = {}
    if is_truthy("CONTINUE_THROUGH_ERROR"):
        layer["keep_going"] = True
    if environ.get("PYTORCH_COLLECT_COVERAGE"):
        layer["coverage"] = True
    if flags.pytest_xdist_workers:
        layer["jobs"] = flags.pytest_xdist_workers
    switches = ("PYTORCH_TEST_RUN_EVERYTHING_IN_SERIAL", "PYTORCH_TEST_CUDA_MEM_LEAK_CHECK")
    if "distributed" in test_config() or any(map(is_on, switches)):
        layer["serial"] = ("*",)
    if not _count("PYTORCH_NUM_PROCESS_RETRIES"):
        # These are what only a new process would have let pass.
        layer.update(on_flaky_crash="fail", on_order_dependent="fail")
        layer["retry"] = bool(reruns_in_process())
    return layer


def worker_variables(flags: Namespace, habits: Names) -> dict[str, str]:
    switches = {
        "PYTORCH_TEST_WITH_DYNAMO": flags.dynamo,
        "PYTORCH_TEST_WITH_INDUCTOR": flags.inductor,
        "PYTORCH_TEST_WITH_TV": flags.no_translation_validation,  # Upstream has it inverted.
        "PYTORCH_TEST_WITH_PERIODIC": takes_periodic_only(habits),
        "PYTORCH_TEST_WITH_SLOW": takes_periodic_only(habits),
    }
    variables = {name: "1" for name, is_set in switches.items() if is_set}
    if flags.mps and Habit.MPS_CLASSES_ONLY in habits:
        variables["PYTORCH_TESTING_DEVICE_ONLY_FOR"] = "mps"
    return variables


def shows_locals(flags: Namespace) -> bool:
    return is_truthy("TEST_SHOWLOCALS") if flags.showlocals is None else bool(flags.showlocals)


def is_td_usual(habits: Names) -> bool:
    """Whether this CI job runs only the files that target determination ranks highest."""
    build, config, workflow = build_environment(), test_config(), environ.get("GITHUB_WORKFLOW", "")
    is_tagged = re.fullmatch(r"refs/tags/.*/\d+", environ.get("GITHUB_REF", ""))
    if not is_ci() or not (environ.get("PR_NUMBER") or is_tagged) or is_truthy("NO_TD"):
        return False
    if sys.platform == "darwin" or "xpu" in build or "onnx" in build:
        return False
    if Habit.TD_IN_SOME_CONFIGS not in habits:
        return workflow in ("pull", "trunk") or workflow.startswith(("rocm-", "periodic-rocm-"))
    is_chosen = (
        config in ("default", "nogpu_AVX512", "nogpu_NO_AVX2")
        or any(map(is_on, ("PYTORCH_TEST_WITH_CROSSREF", "PYTORCH_TEST_WITH_ASAN")))
        or (config == "distributed" if "cuda" in build else sys.platform == "win32")
    )
    return is_chosen and workflow in ("pull", "trunk") and not is_on("PYTORCH_TEST_WITH_ROCM")


def _count(name: str) -> int:
    try:
        return parse_whole(environ.get(name) or "2")
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
