"""What CI's variables and `run_test.py`'s options mean for the settings and for the workers."""

import re
import sys
from os import environ

from testrunner.errors import UsageError, blaming
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.settings.checkout_lists import CheckoutLists, ScriptFeature
from testrunner.settings.layers import Layer
from testrunner.support.quantities import parse_whole

_TIMEOUT = 1800.0


def is_ci() -> bool:
    return bool(environ.get("CI"))


def is_truthy(name: str) -> bool:
    return environ.get(name, "").strip().lower() not in ("", "0", "false", "off")


def is_on(name: str) -> bool:
    """PyTorch's own switches are on only if they are `1`."""
    return environ.get(name) == "1"


def test_config() -> str:
    return environ.get("TEST_CONFIG", "")


def build_environment() -> str:
    return environ.get("BUILD_ENVIRONMENT", "")


def usual_switches(options: UpstreamOptions) -> dict[str, bool]:
    """The defaults of the options that go by variables, for where the script does not give them."""
    shows_locals = options.showlocals
    return {
        "--continue-through-error": is_truthy("CONTINUE_THROUGH_ERROR"),
        "--enable-timeout": is_ci() and not is_truthy("NO_TEST_TIMEOUT"),
        "--pipe-logs": is_ci() and not is_truthy("VERBOSE_TEST_LOGS"),
        "--showlocals": is_truthy("TEST_SHOWLOCALS") if shows_locals is None else shows_locals,
        "--upload-artifacts-while-running": False,
    }


def is_all_serial() -> bool:
    switches = ("PYTORCH_TEST_RUN_EVERYTHING_IN_SERIAL", "PYTORCH_TEST_CUDA_MEM_LEAK_CHECK")
    return "distributed" in test_config() or any(map(is_on, switches))


def sums_coverage() -> bool:
    return bool(environ.get("PYTORCH_COLLECT_COVERAGE"))


def takes_periodic_only(known: CheckoutLists) -> bool:
    return test_config() == "periodic" and known.has(ScriptFeature.PERIODIC_MARKER)


def reruns_in_process() -> int:
    return _count("PYTORCH_NUM_PYTEST_RERUNS")


def default_settings(options: UpstreamOptions) -> Layer:
    """The settings that CI's variables imply. The project's own settings override these."""
    if "--enable-timeout" in options:
        is_long = "slow" in test_config() + " " + build_environment() or test_config() == "periodic"
        return {"test_timeout": _TIMEOUT * (2 if is_long or "--dynamo" in options else 1)}
    return {"test_timeout": 0.0} if is_truthy("NO_TEST_TIMEOUT") else {}


def stated_settings(options: UpstreamOptions) -> Layer:
    """The settings that options and variables state. Only the runner's options override these."""
    if "--dynamo" in options and "--inductor" in options:
        raise UsageError("--dynamo and --inductor exclude each other")
    layer: Layer = {}
    if "--continue-through-error" in options:
        layer["keep_going"] = True
    if sums_coverage():
        layer["coverage"] = True
    if options.pytest_xdist_workers:
        layer["jobs"] = options.pytest_xdist_workers
    if not _count("PYTORCH_NUM_PROCESS_RETRIES"):
        # Only a retry in a new process would have let these failures pass.
        layer.update(on_flaky_crash="fail", on_order_dependent="fail")
        layer["retry"] = bool(reruns_in_process())
    return layer


def worker_variables(options: UpstreamOptions, known: CheckoutLists) -> dict[str, str]:
    """The variables that `run_test.py` would set, for a checkout that has no such script."""
    switches = {
        "PYTORCH_TEST_WITH_DYNAMO": "--dynamo" in options,
        "PYTORCH_TEST_WITH_INDUCTOR": "--inductor" in options,
        # Upstream has this one inverted.
        "PYTORCH_TEST_WITH_TV": "--no-translation-validation" in options,
        "PYTORCH_TEST_WITH_PERIODIC": takes_periodic_only(known),
        "PYTORCH_TEST_WITH_SLOW": takes_periodic_only(known),
    }
    variables = {name: "1" for name, is_set in switches.items() if is_set}
    if "--mps" in options and known.has(ScriptFeature.MPS_CLASSES_ONLY):
        variables["PYTORCH_TESTING_DEVICE_ONLY_FOR"] = "mps"
    return variables


def uses_target_determination(known: CheckoutLists) -> bool:
    """Whether this CI job runs only the files that target determination ranks highest."""
    build = build_environment()
    config = test_config()
    workflow = environ.get("GITHUB_WORKFLOW", "")
    is_tagged = re.fullmatch(r"refs/tags/.*/\d+", environ.get("GITHUB_REF", ""))
    if not is_ci() or not (environ.get("PR_NUMBER") or is_tagged) or is_truthy("NO_TD"):
        return False
    if sys.platform == "darwin" or "xpu" in build or "onnx" in build:
        return False
    if not known.has(ScriptFeature.TD_IN_SOME_CONFIGS):
        return workflow in ("pull", "trunk") or workflow.startswith(("rocm-", "periodic-rocm-"))
    # Each version of the script chooses a few more. In those, all files run rather than too few.
    is_chosen = (
        config == "default"
        or is_on("PYTORCH_TEST_WITH_CROSSREF")
        or (config == "distributed" and "cuda" in build)
    )
    return is_chosen and workflow in ("pull", "trunk") and not is_on("PYTORCH_TEST_WITH_ROCM")


def _count(name: str) -> int:
    with blaming(name, ValueError):
        return parse_whole(environ.get(name) or "2")
